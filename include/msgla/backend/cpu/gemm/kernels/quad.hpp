// What the microcontrollers' kernels share. They accumulate in general registers, which hold the
// dot products of one row with a quad: four outputs. The float sums stay in memory, so that one
// loop serves matrices of every shape.
#pragma once

#include <array>
#include <cstdint>

#include "msgla/backend/cpu/gemm/formats/codes.hpp"
#include "msgla/backend/cpu/gemm/formats/panels.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

inline constexpr int quad_width = 4;

using QuadSums = std::array<std::int32_t, quad_width>;

/// For each byte of 4-bit codes, the levels of its low and its high nibble.
template <class Codes, class Level>
alignas(Word) inline constexpr auto level_pairs = [] {
  std::array<std::array<Level, 2>, 256> pairs{};
  for (Word byte = 0; byte < pairs.size(); ++byte) {
    pairs[byte] = {static_cast<Level>(Codes::decode(byte & 0xfU)),
                   static_cast<Level>(Codes::decode(byte >> 4U))};
  }
  return pairs;
}();

/// The operands of y = addend + the product of one group, for one row and part of a panel.
/// A kernel's `add_group(group, line_count)` computes it.
template <class Level>
struct QuadGroup {
  const Level* levels;
  float input_scale;
  const Word* codes;   // the group's first line
  const Word* scales;  // the line of its scales
  int scale_half;      // of each word of that line
  int line_width;
  int output_count;  // a positive multiple of quad_width
  const float* addend;
  float* y;

  /// Calls visit(the first output) for each quad.
  MSGLA_INLINE void for_each_quad(auto visit) const {
    int output = 0;
    do {
      visit(output);
    } while ((output += quad_width) != output_count);
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
