// GEMMs on packed weights, in any format. Unlike Eigen's, they never allocate, and a row's result
// does not depend on the other rows.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "msgla/backend/cpu/gemm/packed_matrix.hpp"
#include "msgla/backend/cpu/gemm/quad_gemv.hpp"
#include "msgla/backend/cpu/gemm/unpacked_block.hpp"
#include "msgla/core/views.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// y = addend + x W^T, where addend may be null or y, for a block of one panel's lines that stays
/// in the L2 cache for all rows.
template <class Format>
class PanelGemm {
 public:
  using Input = Format::Input;

  PanelGemm(Rows<const Input> x, int input_count, Rows<const Word> lines, Rows<const float> addend,
            Rows<float> y)
      : x_(x), input_count_(input_count), lines_(lines), addend_(addend), y_(y) {
    // A single pass over the block prefetches just ahead of its loads. Several passes divide the
    // prefetching of the next block.
    const bool is_single_pass = y.rows * panel_width <= accumulator_size;
    const std::size_t bytes = to_size(lines.rows * lines.cols) * sizeof(Word);
    prefetch_address_ =
        reinterpret_cast<std::uintptr_t>(lines.data) + (is_single_pass ? prefetch_distance : bytes);
    prefetch_end_ = prefetch_address_ + bytes;
  }

  void run() {
    Index row = 0;
    run_row_tiles<max_height>(row);
    if constexpr (max_height > 4) run_row_tiles<4>(row);
    if constexpr (max_height > 2) run_row_tiles<2>(row);
    if constexpr (max_height > 1) run_row_tiles<1>(row);
  }

 private:
  static constexpr std::size_t cache_line_bytes = line_outputs * sizeof(Word);
  static constexpr std::size_t prefetch_distance = 4096;
  static constexpr int accumulator_size = Format::accumulator_registers * native_lane_count;
  static constexpr int max_height =
      std::clamp(accumulator_size / line_outputs, 1, Format::max_tile_height);

  template <int Height>
  MSGLA_INLINE void run_row_tiles(Index& row) {
    constexpr int max_width = std::bit_floor(unsigned{accumulator_size / Height});
    for (; row + Height <= y_.rows; row += Height) {
      run_column_tiles<Height, std::clamp(max_width, line_outputs, panel_width)>(row, 0);
    }
  }

  /// Only the most common heights instantiate every width, to limit the code size.
  template <int Height, int Width>
  MSGLA_INLINE void run_column_tiles(Index row, int first) {
    for (; first + Width <= y_.cols; first += Width) {
      multiply<Height, Width>(row, first, get_addend(row, first), addend_.stride, y_[row] + first,
                              y_.stride);
    }
    if (first + Width <= lines_.cols) return multiply_partial<Height, Width>(row, first);
    if constexpr (Width > line_outputs) {
      constexpr bool is_common = Height == 1 || Height == max_height;
      run_column_tiles<Height, is_common ? Width - line_outputs : line_outputs>(row, first);
    }
  }

  /// A partial tile goes through a buffer, so that nothing is written past the end of a row.
  template <int Height, int Width>
  [[gnu::noinline]] void multiply_partial(Index row, int first) {
    std::array<float, std::size_t{Height} * Width> values;
    const Rows<float> padded{values.data(), Height, Width};
    const Rows<float> out = y_.slice(row, Height).columns(first, y_.cols - first);
    const bool has_addend = addend_.data != nullptr;
    if (has_addend) {
      values.fill(0);
      for (int r = 0; r < Height; ++r) std::copy_n(get_addend(row + r, first), out.cols, padded[r]);
    }
    multiply<Height, Width>(row, first, has_addend ? padded.data : nullptr, Width, padded.data,
                            Width);
    for (int r = 0; r < Height; ++r) std::copy_n(padded[r], out.cols, out[r]);
  }

  template <int Height, int Width>
  [[gnu::noinline]] void multiply(Index row, int first, const float* addend, Index addend_stride,
                                  float* out, Index stride) {
    GemmAccumulator<Height, Width> acc([&](int r, int c) MSGLA_INLINE_LAMBDA {
      return addend != nullptr ? Floats::load(addend + r * addend_stride + c) : Floats(0.0F);
    });
    const std::size_t prefetch_stride =
        ceil_div(cache_line_bytes * Height, static_cast<unsigned>(y_.rows));
    PrefetchingPanelReader reader{{lines_.data + first, lines_.stride},
                                  prefetch_address_,
                                  prefetch_address_ < prefetch_end_ ? prefetch_stride : 0};
    Format::template multiply<Height, Width>(x_.slice(row, Height), input_count_, reader, acc);
    prefetch_address_ = reader.prefetch_address;
    acc.visit([&](int r, int c, Floats sum)
                  MSGLA_INLINE_LAMBDA { sum.store(out + r * stride + c); });
  }

  [[nodiscard]] const float* get_addend(Index row, int column) const {
    return addend_.data != nullptr ? addend_[row] + column : nullptr;
  }

  Rows<const Input> x_;
  int input_count_;
  Rows<const Word> lines_;
  Rows<const float> addend_;
  Rows<float> y_;
  std::uintptr_t prefetch_address_;
  std::uintptr_t prefetch_end_;
};

/// y = addend + x W^T for inputs [first, end) of one panel.
template <WeightFormat F>
MSGLA_NOINLINE void multiply_blocks(Rows<const typename PackedMatrix<F>::Input> x,
                                    Rows<const Word> panel, int first, int end,
                                    Rows<const float> addend, Rows<float> y) {
  using Matrix = PackedMatrix<F>;
  using Format = Matrix::Format;
  constexpr int max_depth = Matrix::is_integer ? 4096 : 1024;
  for (int k = first; k < end; k += max_depth, addend = y) {
    const int depth = min(max_depth, end - k);
    PanelGemm<Format>(x.columns(Matrix::get_input_width(k), Matrix::get_input_width(depth)), depth,
                      panel.slice(Format::count_lines(k), Format::count_lines(depth)), addend, y)
        .run();
  }
}

/// y = addend + x W^T for one panel. An integer format unpacks all the full tiles that it can.
template <WeightFormat F>
void multiply_panel(Rows<const typename PackedMatrix<F>::Input> x, Rows<const Word> panel,
                    int input_count, Rows<const float> addend, Rows<float> y) {
  using Matrix = PackedMatrix<F>;
  int k = 0;  // NOLINT(misc-const-correctness): unpacked blocks advance it
  if constexpr (Matrix::is_integer) {
    using Format = Matrix::Format;
    using Block = UnpackedBlock<typename Format::Codes>;
    if (y.rows >= Block::min_row_count && y.cols == panel_width) {
      const int end = input_count / Block::depth_multiple * Block::depth_multiple;
      const Index row_count = y.rows / Block::tile_height * Block::tile_height;
      while (k < end) {
        const int depth = min(Block::max_depth, end - k);
        Block::multiply(x.columns(Matrix::get_input_width(k), Matrix::get_input_width(depth)),
                        panel.slice(Format::count_lines(k), Format::count_lines(depth)), addend,
                        y.slice(0, row_count));
        if (row_count < y.rows) {
          const auto get_last_rows = [&](auto rows) {
            return rows.data != nullptr ? rows.slice(row_count, y.rows - row_count) : rows;
          };
          multiply_blocks<F>(get_last_rows(x), panel, k, k + depth, get_last_rows(addend),
                             get_last_rows(y));
        }
        addend = y;
        k += depth;
      }
    }
  }
  multiply_blocks<F>(x, panel, k, input_count, addend, y);
}

/// Outputs [first, end) of y = addend + x W^T, for all rows. `first` is a multiple of
/// `panel_width`.
template <WeightFormat F>
void multiply_panels(Rows<const typename PackedMatrix<F>::Input> x, PackedMatrix<F> weight,
                     Rows<const float> addend, Rows<float> y, int first, int end) {
  for (int output = first; output < end; output += panel_width) {
    const int output_count = min(panel_width, end - output);
    multiply_panel<F>(x, weight.get_panel(output), weight.cols,
                      addend.data != nullptr ? addend.columns(output, output_count) : addend,
                      y.columns(output, output_count));
  }
}

template <WeightFormat F>
  requires uses_quad_kernel<F>
void multiply_panels(Rows<const typename PackedMatrix<F>::Input> x, PackedMatrix<F> weight,
                     Rows<const float> addend, Rows<float> y, int first, int end) {
  for (Index row = 0; row < y.rows; ++row) {
    multiply_by_quads(x[row], weight.cols, weight, addend.data != nullptr ? addend[row] : nullptr,
                      y[row], first, end);
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
