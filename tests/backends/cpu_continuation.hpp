// Continues a saved state on the CPU backend. A .cu file can call it.
#pragma once

#include <cstddef>
#include <span>

#include "msgla/core/config.hpp"
#include "msgla/core/views.hpp"

namespace msgla::test {

/// Its state has every kind of field, and each field is padded in memory.
using CrossBackendModel = ModelConfig<
    Config<Hidden<60>, Scales<3, 1>, Heads<1, 2>, KeyDim<12>, ValueDim<22>, ShortConv<3>>,
    Blocks<2>, Mlp<50>>;

/// Loads `saved`, runs a Stack with `fill_exact_values` weights on `rows` in place, and overwrites
/// `saved` with the new state.
void continue_on_cpu(std::span<std::byte> saved, Rows<float> rows);

}  // namespace msgla::test
