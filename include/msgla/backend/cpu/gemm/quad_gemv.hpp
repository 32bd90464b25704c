// The product of one row with a matrix of an integer format, on a microcontroller.
#pragma once

#include <algorithm>
#include <array>

#include "msgla/backend/cpu/gemm/packed_matrix.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

template <WeightFormat F>
// NOLINTNEXTLINE(modernize-avoid-c-style-cast): it sees the substitution of F as one
inline constexpr bool uses_quad_kernel = is_microcontroller && PackedMatrix<F>::is_integer;

inline constexpr std::array<float, panel_width> zero_addend{};

/// Outputs [first, end) of y = addend + W x. `first` is a multiple of `panel_width`, and `addend`
/// may be null or y.
template <WeightFormat F>
  requires uses_quad_kernel<F>
MSGLA_INLINE void multiply_by_quads(const typename PackedMatrix<F>::Input* x,
                                    Count auto input_count, PackedMatrix<F> weight,
                                    const float* addend, float* y, int first, int end) {
  using Format = PackedMatrix<F>::Format;
  for (int output = first; output < end; output += panel_width) {
    const Rows<const Word> panel = weight.get_panel(output);
    const float* panel_addend = addend != nullptr ? addend + output : zero_addend.data();
    const int output_count = std::min(end - output, panel_width);
    const int full_count = output_count / 4 * 4;
    if (full_count > 0) {
      Format::multiply_quads(x, input_count, {panel.data, panel.stride}, full_count, panel_addend,
                             y + output);
    }
    if (end % 4 != 0 && full_count < output_count) {  // through a buffer, to stay within y
      std::array<float, 4> quad{};
      std::copy_n(panel_addend + full_count, end % 4, quad.data());
      Format::multiply_quads(x, input_count, {panel.data + full_count, panel.stride}, 4,
                             quad.data(), quad.data());
      std::copy_n(quad.data(), end % 4, y + output + full_count);
    }
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
