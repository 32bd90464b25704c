// A view of a matrix in one of the weight formats.
#pragma once

#include <cstddef>
#include <tuple>

#include "msgla/backend/cpu/gemm/formats/bf16_dot.hpp"
#include "msgla/backend/cpu/gemm/formats/floats.hpp"
#include "msgla/backend/cpu/gemm/formats/integers.hpp"
#include "msgla/core/weight_format.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// In the order of WeightFormat.
using Formats = std::tuple<FloatFormat<1>, FloatFormat<2>, IntegerFormat<Int8Codes>,
                           IntegerFormat<Int4Codes>, Bf16DotFormat>;

/// W[out, in] in panels, with zeros after the last output and input. An integer format
/// stores W / scale, and its InputScales.
template <WeightFormat F>
struct PackedMatrix {
  using Element = Word;
  using Format = std::tuple_element_t<static_cast<std::size_t>(F), Formats>;
  using Input = Format::Input;

  static constexpr WeightFormat format = F;
  static constexpr bool is_integer = F == WeightFormat::int8 || F == WeightFormat::int4;
  static constexpr bool quantizes_inputs = is_integer || F == WeightFormat::bf16_dot;

  const Word* data;
  int rows;
  int cols;

  static constexpr std::size_t get_panel_word_count(int rows, int cols) {
    return to_size(round_up(rows, line_outputs)) * to_size(Format::count_lines(cols));
  }

  static constexpr std::size_t get_element_count(int rows, int cols) {
    return get_panel_word_count(rows, cols) +
           (is_integer && rows > 0 ? InputScales::count_words(cols) : 0);
  }

  [[nodiscard]] MSGLA_INLINE InputScales get_input_scales() const
    requires is_integer
  {
    return {data, get_panel_word_count(rows, cols), cols};
  }

  /// The lines of the panel that starts at output `first`.
  template <class W>
  static Rows<W> get_panel(W* words, Index rows, Index cols, Index first) {
    const Index line_count = Format::count_lines(cols);
    return {words + first * line_count, line_count,
            round_up(min(rows - first, panel_width), line_outputs)};
  }

  [[nodiscard]] Rows<const Word> get_panel(int first) const {
    return get_panel(data, rows, cols, first);
  }

  /// The words of one output, as a column.
  template <class W>
  static Rows<W> get_row_words(W* words, Index rows, Index cols, Index row) {
    return get_panel(words, rows, cols, row - row % panel_width).columns(row % panel_width, 1);
  }

  /// Elements of `Input` in a row of `cols` inputs.
  static constexpr Index get_input_width(Index cols) {
    return ceil_div(cols, Format::inputs_per_element);
  }

  /// The scratch for quantizing an input of [rows, cols].
  static constexpr std::size_t get_scratch_bytes(int rows, int cols) {
    return quantizes_inputs ? sizeof(Input) * to_size(rows * get_input_width(cols)) : 0;
  }

  /// Converts a row of `input_count` inputs, which equals `cols`, to what the format multiplies.
  MSGLA_INLINE void quantize_inputs(const float* x, Count auto input_count,
                                    Input* quantized) const {
    if constexpr (is_integer) {
      Format::quantize_inputs(x, input_count, get_input_scales(), quantized);
    } else {
      Format::quantize_inputs(x, input_count, quantized);
    }
  }

  /// For an integer format, `packed` must be zeroed.
  static void pack(Rows<const float> values, Word* packed) {
    const PackedMatrix matrix{packed, static_cast<int>(values.rows), static_cast<int>(values.cols)};
    if constexpr (is_integer) {
      if (values.rows == 0) return;
      InputScaleSearch::run(values, packed, get_panel_word_count(matrix.rows, matrix.cols));
    }
    for (Index row = 0; row < values.rows; row += line_outputs) {
      const Index panel_offset = row % panel_width;
      const Rows<Word> line_slice = get_panel(packed, values.rows, values.cols, row - panel_offset)
                                        .columns(panel_offset, line_outputs);
      for (int col = 0; col < matrix.cols; col += pack_depth) {
        const int depth = min(matrix.cols - col, pack_depth);
        LineWeights columns[pack_depth]{};
        const Index output_count = min(values.rows - row, line_outputs);
        transpose(values.slice(row, output_count).columns(col, depth), columns);
        if constexpr (is_integer) {
          const InputScales scales = matrix.get_input_scales();
          for (int k = 0; !scales.is_identity() && k < depth; ++k) {
            const float inverse_scale = 1 / scales[col + k];
            for (float& weight : columns[k]) weight *= inverse_scale;
          }
        }
        Format::pack(columns, col, col + depth, line_slice);
      }
    }
  }

  [[nodiscard]] float at(int row, int col) const {
    const float weight = Format::at(get_row_words(data, rows, cols, row), col);
    if constexpr (is_integer) return weight * get_input_scales()[col];
    return weight;
  }

 private:
  /// A multiple of every format's group size. Its buffer, 4 KiB, fits the stack of firmware.
  static constexpr int pack_depth = 64;

  static void transpose(Rows<const float> source, LineWeights* columns) {
    const bool has_square_tiles =
        source.rows % native_lane_count == 0 && source.cols % native_lane_count == 0;
    const int tile_size = has_square_tiles ? native_lane_count : 1;
    for (Index i = 0; i < source.rows; i += tile_size) {
      for (Index k = 0; k < source.cols; k += tile_size) {
        if (has_square_tiles) {
          Floats::transpose(source[i] + k, source.stride, columns[k] + i, line_outputs);
        } else {
          columns[k][i] = source[i][k];
        }
      }
    }
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
