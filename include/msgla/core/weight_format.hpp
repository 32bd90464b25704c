// The formats in which the CPU backend holds a model's large matrices.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "msgla/core/abi.hpp"

namespace msgla::inline MSGLA_ABI {

/// `bf16_dot` has the weights of `bf16`, and rounds each GEMM's inputs to bf16 too.
enum class WeightFormat { f32, bf16, int8, int4, bf16_dot };

constexpr std::string_view get_format_name(WeightFormat format) {
  constexpr std::array<std::string_view, 5> names{"f32", "bf16", "int8", "int4", "bf16_dot"};
  return names[static_cast<std::size_t>(format)];
}

}  // namespace msgla::inline MSGLA_ABI
