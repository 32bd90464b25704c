// The formats int8 and int4. Inputs are quantized to 8 bits in the same groups as the weights. Each
// group's dot product is exact, in int32, and the groups are accumulated in fp32.
#pragma once

#include <bit>
#include <concepts>

#include "msgla/backend/cpu/gemm/formats/input_scales.hpp"
#include "msgla/backend/cpu/gemm/formats/panels.hpp"
#include "msgla/backend/cpu/gemm/formats/quantize.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// Groups come in pairs: a line with their two bf16 scales, then the lines of each one's codes.
/// The last group has only the lines that its inputs need.
template <class C>
struct IntegerFormat {
  using Codes = C;
  using Input = InputGroup<Codes>;
  static constexpr int inputs_per_element = Codes::group_size;
  static constexpr int accumulator_registers = vector_register_count == 32 ? 24 : 8;
  static constexpr int max_tile_height = 4;  // more rows use an UnpackedBlock

  static constexpr Index count_lines(Index input_count) {
    return ceil_div(input_count, codes_per_word<Codes>) +
           ceil_div(input_count, 2 * Codes::group_size);
  }

  /// `packed` must be zeroed. Overwrites `columns`, which start at `first_input`.
  static void pack(LineWeights* columns, int first_input, int end_input, Rows<Word> packed) {
    for (int g = first_input / Codes::group_size; g * Codes::group_size < end_input;
         ++g, columns += Codes::group_size) {
      const WeightGroup<Codes> group(columns);
      for (int i = 0; i < line_outputs; ++i) {
        packed[get_scale_line(g)][i] |= group.scale_bits[i] << get_scale_shift(g);
      }
      const int code_count = min(round_up(end_input - g * Codes::group_size, codes_per_word<Codes>),
                                 Codes::group_size);
      for (int k = 0; k < code_count; ++k) {
        Word* line = packed[get_code_line(g, k)];
        for (int i = 0; i < line_outputs; ++i) {
          line[i] |= Codes::encode(static_cast<int>(columns[k][i])) << get_code_shift<Codes>(k);
        }
      }
    }
  }

  // Single values, in the words of one output.

  static float get_scale(Rows<const Word> row_words, int g) {
    return std::bit_cast<float>(unpack_bf16(*row_words[get_scale_line(g)], g % 2));
  }

  static float at(Rows<const Word> row_words, int input) {
    const int g = input / Codes::group_size;
    const int k = input % Codes::group_size;
    const Word code = *row_words[get_code_line(g, k)] >> get_code_shift<Codes>(k) & code_mask;
    return get_scale(row_words, g) * static_cast<float>(Codes::decode(code));
  }

  static void set_scale(Rows<Word> row_words, int g, float scale) {
    replace_bits(*row_words[get_scale_line(g)], 0xffff, get_scale_shift(g), to_bf16(scale));
  }

  static void set_level(Rows<Word> row_words, int input, int level) {
    const int k = input % Codes::group_size;
    replace_bits(*row_words[get_code_line(input / Codes::group_size, k)], code_mask,
                 get_code_shift<Codes>(k), Codes::encode(level));
  }

  MSGLA_NOINLINE static void quantize_inputs(const float* x, Count auto input_count,
                                             InputScales scales, Input* quantized) {
    float buffer[Codes::group_size];
    const auto for_each_scaled_group = [&](auto visit) MSGLA_INLINE_LAMBDA {
      for_each_group(input_count, [&](int g, Count auto count) MSGLA_INLINE_LAMBDA {
        visit(quantized[g], scales.apply(x, g * Codes::group_size, count, buffer), count);
      });
    };
    // In two passes, an out-of-order core overlaps the dependency chains of more groups.
    constexpr bool has_two_passes = !is_microcontroller && std::same_as<decltype(input_count), int>;
    if constexpr (has_two_passes) {
      for_each_scaled_group(
          [](Input& group, const float* inputs, Count auto count)
              MSGLA_INLINE_LAMBDA { group.scale = Input::find_max_magnitude(inputs, count); });
    }
    for_each_scaled_group(
        [](Input& group, const float* inputs, Count auto count) MSGLA_INLINE_LAMBDA {
          group.quantize(inputs, count,
                         has_two_passes ? group.scale : Input::find_max_magnitude(inputs, count));
        });
  }

  template <int Height, int Width>
  MSGLA_INLINE static void multiply(Rows<const Input> x, Count auto input_count,
                                    AnyPanelReader auto& w, GemmAccumulator<Height, Width>& acc) {
    for_each_group(input_count, [&](int g, Count auto count) MSGLA_INLINE_LAMBDA {
      if (g % 2 == 0) w.template prefetch_next<Width>();
      Kernel::template visit_dot_products<Height, Width>(
          x.columns(g, 1), w, get_code_line(g, 0), get_line_count(count),
          [&](int r, int c, Floats dot_products) MSGLA_INLINE_LAMBDA {
            const Floats scales =
                Floats::from_bits(unpack_bf16(w.load(get_scale_line(g), c), g % 2));
            acc.at(r, c) = fma(dot_products, scales * x[r][g].scale, acc.at(r, c));
          });
    });
  }

  /// On a microcontroller, in place of `multiply`: y = addend + x W^T for one row, and for
  /// `output_count` outputs of a panel, which is a multiple of 4.
  MSGLA_INLINE static void multiply_quads(const Input* x, Count auto input_count, PanelReader w,
                                          int output_count, const float* addend, float* y) {
    for_each_group(input_count, [&](int g, Count auto count) MSGLA_INLINE_LAMBDA {
      Kernel::add_group({x[g].levels.data(), x[g].scale, w.get_address(get_code_line(g, 0), 0),
                         w.get_address(get_scale_line(g), 0), g % 2, static_cast<int>(w.line_width),
                         output_count, g == 0 ? addend : y, y},
                        get_line_count(count));
    });
  }

  static constexpr Index get_scale_line(int g) { return Index{g / 2} * (1 + 2 * lines_per_group); }

  /// The line of input k of group g.
  static constexpr Index get_code_line(int g, int k) {
    return get_scale_line(g) + 1 + Index{g % 2} * lines_per_group + k / codes_per_word<Codes>;
  }

 private:
  using Kernel = IntegerKernel<Codes>;
  static constexpr int lines_per_group = Codes::group_size / codes_per_word<Codes>;
  static constexpr Word code_mask = (1U << Codes::bit_count) - 1;

  static constexpr unsigned get_scale_shift(int g) { return g % 2 == 0 ? 0 : 16; }

  static void replace_bits(Word& word, Word mask, unsigned shift, Word bits) {
    word = (word & ~(mask << shift)) | bits << shift;
  }

  MSGLA_INLINE static auto get_line_count(Count auto input_count) {
    return transform_count(input_count, [](int n) { return ceil_div(n, codes_per_word<Codes>); });
  }

  /// Calls visit(g, the input count of group g) for each group.
  template <Count N, class Visit>
  MSGLA_INLINE static void for_each_group(N input_count, Visit visit) {
    if constexpr (std::same_as<N, int>) {
      const int full_group_count = input_count / Codes::group_size;
      for (int g = 0; g < full_group_count; ++g) visit(g, Constant<Codes::group_size>{});
      if (input_count % Codes::group_size != 0) {
        visit(full_group_count, input_count % Codes::group_size);
      }
    } else {
      for_each_tile<N::value, Codes::group_size>([&](auto count, int first) MSGLA_INLINE_LAMBDA {
        visit(first / Codes::group_size, count);
      });
    }
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
