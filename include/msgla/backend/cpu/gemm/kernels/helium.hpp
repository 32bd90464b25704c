// The kernel of kernel.hpp for Helium. vmladava sums 16 products into a general register, so a
// gather collects one output's words from four lines.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>

#include "msgla/backend/cpu/gemm/kernels/quad.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

inline constexpr std::string_view instruction_set = "Helium";

template <class Codes>
struct IntegerKernel {
  using Level = std::int8_t;
  static constexpr int level_multiple = 4 * codes_per_word<Codes>;
  static constexpr int code_bias = 0;

  /// For 4-bit codes: 16 levels for the even bytes, then 16 for the odd ones.
  static constexpr int get_level_index(int k) {
    return Codes::bit_count == 8 ? k : k % 2 * 16 + k / 8 * 4 + (k & 2) + k / 4 % 2;
  }

  MSGLA_INLINE static Word find_max_magnitude_bits(const float* x, Count auto count) {
    // Doubling a float's bits drops its sign.
    auto max_bits = packets::pset1<Vector>(0);
    for_each_vector(x, count, [&](int /*k*/, Vector values) MSGLA_INLINE_LAMBDA {
      asm volatile("vshl.u32 %q1, %q1, #1\n vmax.u32 %q0, %q0, %q1" : "+w"(max_bits), "+w"(values));
    });
    Word result = std::bit_cast<Word>(min_magnitude) << 1U;
    asm volatile("vmaxv.u32 %0, %q1" : "+r"(result) : "w"(max_bits) : "memory");
    return result >> 1U;
  }

  MSGLA_INLINE static void store_levels(const float* x, Count auto count, float inverse_scale,
                                        Level* levels) {
    const Words offsets{0, get_level_index(1), get_level_index(2), get_level_index(3)};
    for_each_vector(x, count, [&](int k, Vector values) MSGLA_INLINE_LAMBDA {
      values = packets::pmul(values, inverse_scale);
      asm("vcvtn.s32.f32 %q0, %q0" : "+w"(values));
      Level* destination = levels + get_level_index(k);
      if constexpr (Codes::bit_count == 8) {
        asm volatile("vstrb.32 %q0, [%1]" : : "w"(values), "l"(destination) : "memory");
      } else {
        asm volatile("vstrb.32 %q0, [%1, %q2]"
                     :
                     : "w"(values), "r"(destination), "w"(offsets)
                     : "memory");
      }
    });
  }

  MSGLA_NOINLINE static void add_group(const QuadGroup<Level>& operands, Count auto line_count) {
    const QuadGroup<Level> group = operands;
    const Word line_bytes = to_size(group.line_width) * sizeof(Word);
    const auto codes = reinterpret_cast<std::uintptr_t>(group.codes);
    const auto full_count = transform_count(line_count, [](int n) { return n / 4; });
    const Words offsets = Words{0, 1, 2, 3} * line_bytes;
    // A lane past the last line reads that line again, for levels of 0.
    const Word last = static_cast<Word>((line_count - 1) % 4);
    const Words last_offsets =
        (Words{0, std::min<Word>(1, last), last, last} + static_cast<Word>(4 * full_count)) *
        line_bytes;
    group.for_each_quad([&](int first) MSGLA_INLINE_LAMBDA {
      const Word byte_offset = to_size(first) * sizeof(Word);
      QuadSums sums{};
      Words addresses{};
      for_each_index<4>(full_count, [&](Index step) MSGLA_INLINE_LAMBDA {
        addresses = step == 0 ? add_scalar(offsets, codes + byte_offset)
                              : add_scalar(addresses, 4 * line_bytes);
        add_products(addresses, group.levels + step * level_multiple, sums);
      });
      if (line_count % 4 != 0) {
        add_products(add_scalar(last_offsets, codes + byte_offset),
                     group.levels + full_count * level_multiple, sums);
      }
      Words sum_vector;
      asm volatile("vmov %q0[2], %q0[0], %1, %3\n vmov %q0[3], %q0[1], %2, %4"
                   : "=w"(sum_vector)
                   : "r"(sums[0]), "r"(sums[1]), "r"(sums[2]), "r"(sums[3]));
      const Floats weight_scales =
          Floats::from_bits(load_words(group.scales + first) >> (16 * group.scale_half) << 16U);
      fma(Floats::from_integers(sum_vector), weight_scales * group.input_scale,
          Floats::load(group.addend + first))
          .store(group.y + first);
    });
  }

 private:
  using Vector = packets::Packet4f;

  /// Calls visit(k, the inputs from k on) over [0, count). Lanes past `count` are 0.
  MSGLA_INLINE static void for_each_vector(const float* x, Count auto count, auto visit) {
    const auto full_count = transform_count(count, [](int n) { return n / 4; });
    for_each_index<16>(full_count, [&](Index i) MSGLA_INLINE_LAMBDA {
      visit(4 * i, packets::ploadu<Vector>(x + 4 * i));
    });
    const int k = 4 * full_count;
    if (k == count) return;
    visit(k, Vector{x[k], k + 1 < count ? x[k + 1] : 0, k + 2 < count ? x[k + 2] : 0, 0});
  }

  MSGLA_INLINE static Words add_scalar(Words words, Word scalar) {
    Words sum;
    asm volatile("vadd.i32 %q0, %q1, %2" : "=w"(sum) : "w"(words), "r"(scalar));
    return sum;
  }

  /// Adds the products of four lines, whose words for the first output are at `addresses`.
  MSGLA_INLINE static void add_products(Words addresses, const Level* x, QuadSums& sums) {
    const auto* inputs = reinterpret_cast<const Word*>(x);
    const Words even_inputs = load_words(inputs);
    add_output_products<0>(addresses, even_inputs,
                           Codes::bit_count == 8 ? even_inputs : load_words(inputs + 4), sums);
  }

  template <int Output>
  MSGLA_INLINE static void add_output_products(Words addresses, Words even_inputs, Words odd_inputs,
                                               QuadSums& sums) {
    Words codes;
    asm volatile("vldrw.u32 %q0, [%q1, %2]"
                 : "=&w"(codes)
                 : "w"(addresses), "n"(4 * Output)
                 : "memory");
    if constexpr (Codes::bit_count == 8) {
      add_dot_product(codes, even_inputs, sums[Output]);
    } else {
      Words even_bytes;
      asm volatile("vmovlb.u8 %q0, %q1\n vmovlt.u8 %q1, %q1" : "=&w"(even_bytes), "+w"(codes));
      add_dot_product(lookup_level_pairs(even_bytes), even_inputs, sums[Output]);
      add_dot_product(lookup_level_pairs(codes), odd_inputs, sums[Output]);
    }
    if constexpr (Output + 1 < quad_width) {
      add_output_products<Output + 1>(addresses, even_inputs, odd_inputs, sums);
    }
  }

  /// The sum needs an even register.
  MSGLA_INLINE static void add_dot_product(Words a, Words b, std::int32_t& sum) {
    asm volatile("vmladava.s8 %0, %q1, %q2" : "+Te"(sum) : "w"(a), "w"(b));
  }

  /// Each half word of `bytes` holds two codes.
  MSGLA_INLINE static Words lookup_level_pairs(Words bytes) {
    Words levels;
    asm volatile("vldrh.u16 %q0, [%1, %q2, uxtw #1]"
                 : "=&w"(levels)
                 : "r"(level_pairs<Codes, Level>.data()), "w"(bytes));
    return levels;
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
