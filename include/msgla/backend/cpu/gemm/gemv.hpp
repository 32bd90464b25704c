// The product of one row with a packed matrix whose shape is known at compile time. Its result is
// bitwise that of gemm.hpp. It neither prefetches nor uses threads, so it is for small matrices.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "msgla/backend/cpu/gemm/packed_matrix.hpp"
#include "msgla/backend/cpu/gemm/quad_gemv.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

template <WeightFormat F, int OutputCount, int InputCount>
  requires(OutputCount > 0 && InputCount > 0)
class Gemv {
  using Matrix = PackedMatrix<F>;
  using Format = Matrix::Format;
  using Input = Matrix::Input;

 public:
  /// y = addend + W x, where `weights` is the data of a PackedMatrix<F> of [OutputCount,
  /// InputCount]. `addend` may be null or y. x must not overlap y.
  MSGLA_NOINLINE static void run(const Word* weights, const float* x, const float* addend,
                                 float* y) {
    if constexpr (Matrix::quantizes_inputs) {
      Input quantized[to_size(input_width)];
      const Matrix matrix{weights, OutputCount, InputCount};
      matrix.quantize_inputs(x, Constant<InputCount>{}, quantized);
      if constexpr (uses_quad_kernel<F>) {
        multiply_by_quads<F>(quantized, Constant<InputCount>{}, matrix, addend, y, 0, OutputCount);
      } else {
        multiply_panels(weights, quantized, addend, y);
      }
    } else {
      multiply_panels(weights, x, addend, y);
    }
  }

 private:
  static constexpr Index input_width = Matrix::get_input_width(InputCount);
  /// An integer format has a second accumulator for each output.
  static constexpr unsigned max_vector_count =
      Format::accumulator_registers / (Matrix::is_integer ? 2 : 1);
  static constexpr int max_tile_width =
      std::min<int>(std::bit_floor(max_vector_count) * native_lane_count, panel_width);

  MSGLA_INLINE static void multiply_panels(const Word* weights, const Input* x, const float* addend,
                                           float* y) {
    for_each_tile<OutputCount, panel_width>([&](auto size, int panel) MSGLA_INLINE_LAMBDA {
      constexpr int panel_output_count = decltype(size)::value;
      const Word* lines = weights + panel * Format::count_lines(InputCount);
      for_each_tile<panel_output_count, max_tile_width>(
          [&](auto width, int first) MSGLA_INLINE_LAMBDA {
            multiply_tile<decltype(width)::value>(
                {lines + first, round_up(panel_output_count, line_outputs)}, x,
                addend != nullptr ? addend + panel + first : nullptr, y + panel + first);
          });
    });
  }

  template <int Width>
  MSGLA_INLINE static void multiply_tile(PanelReader reader, const Input* x, const float* addend,
                                         float* y) {
    constexpr int padded_width = round_up(Width, native_lane_count);
    constexpr int full_width = Width / native_lane_count * native_lane_count;
    constexpr std::size_t partial_bytes = sizeof(float) * (Width - full_width);
    GemmAccumulator<1, padded_width> acc([](int, int) MSGLA_INLINE_LAMBDA { return Floats(0.0F); });
    if (addend != nullptr) {
      acc.visit([&](int /*row*/, int c, Floats& sum) MSGLA_INLINE_LAMBDA {
        if (c < full_width) sum = Floats::load(addend + c);
        if (c == full_width) std::memcpy(static_cast<void*>(&sum), addend + c, partial_bytes);
      });
    }
    Format::template multiply<1, padded_width>({x, 1, input_width}, Constant<InputCount>{}, reader,
                                               acc);
    acc.visit([&](int /*row*/, int c, Floats sum) MSGLA_INLINE_LAMBDA {
      if (c < full_width) sum.store(y + c);
      if (c == full_width) std::memcpy(y + c, &sum, partial_bytes);
    });
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
