// The formats f32 and bf16. Both multiply in fp32, by unquantized inputs.
#pragma once

#include <bit>

#include "msgla/backend/cpu/gemm/formats/panels.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// A word holds the weights of `PerWord` consecutive inputs: one float, or two bf16 numbers.
template <int PerWord>
struct FloatFormat {
  using Input = float;
  static constexpr int inputs_per_element = 1;
  static constexpr int accumulator_registers =
      native_lane_count == 1 ? line_outputs : vector_register_count * 3 / 4;
  static constexpr int max_tile_height = 6;

  static constexpr Index count_lines(Index input_count) { return ceil_div(input_count, PerWord); }

  static void pack(const LineWeights* columns, int first_input, int end_input, Rows<Word> packed) {
    for (Index line = first_input / PerWord; line < count_lines(end_input);
         ++line, columns += PerWord) {
      for (int i = 0; i < line_outputs; ++i) {
        if constexpr (PerWord == 1) {
          packed[line][i] = std::bit_cast<Word>(columns[0][i]);
        } else {
          packed[line][i] = to_bf16(columns[0][i]) | to_bf16(columns[1][i]) << 16U;
        }
      }
    }
  }

  static float at(Rows<const Word> row_words, int input) {
    const Word word = *row_words[input / PerWord];
    return std::bit_cast<float>(PerWord == 1 ? word : unpack_bf16(word, input % 2));
  }

  template <int Height, int Width, AnyPanelReader Reader>
  MSGLA_INLINE static void multiply(Rows<const float> x, Count auto input_count, Reader& w,
                                    GemmAccumulator<Height, Width>& acc) {
    // `w` is at the line of input `first`.
    const auto add = [&](Index first, int part) MSGLA_INLINE_LAMBDA {
      acc.add_outer_product([&](int r) MSGLA_INLINE_LAMBDA { return x[r][first + part]; },
                            [&](int c) MSGLA_INLINE_LAMBDA {
                              return PerWord == 1
                                         ? load_floats(w.get_address(part, c))
                                         : Floats::from_bits(unpack_bf16(w.load(0, c), part));
                            });
    };
    const auto step_count = transform_count(input_count, [](int n) { return n / inputs_per_step; });
    for_each_index<Reader::unroll_count>(step_count, [&](Index step) MSGLA_INLINE_LAMBDA {
      w.template prefetch_next<Width>();
      MSGLA_UNROLL
      for (int part = 0; part < inputs_per_step; ++part) add(step * inputs_per_step, part);
      w.advance(inputs_per_step / PerWord);
    });
    if (input_count % inputs_per_step != 0) add(input_count - 1, 0);
  }

 private:
  /// Helium's offsets reach the next line, so two inputs can share one `advance`.
  static constexpr int inputs_per_step = is_microcontroller && native_lane_count > 1 ? 2 : PerWord;
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
