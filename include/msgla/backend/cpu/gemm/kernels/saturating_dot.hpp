// The accumulator of simd.hpp for x86 without VNNI, where byte products are summed in 16 bits.
// A group's inputs get a scale at which the levels of inputs 2i and 2i + 1 add to at most 128 in
// magnitude. Then vpmaddubsw with biased weights, which are at most 255, does not saturate, and a
// product takes 3 instructions, not 4. The error of Gaussian inputs rises from 0.6% to 0.8%.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <utility>

#include "msgla/backend/cpu/gemm/formats/codes.hpp"
#include "msgla/backend/cpu/simd/counts.hpp"
#include "msgla/backend/cpu/simd/isa.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// Words that an Accumulator multiplies as four bytes each.
struct ByteDot {
  static constexpr int lanes = native_lane_count;
  Words words;

  /// With intrinsics, GCC schedules all of a tile's products before their sums, and spills them.
  MSGLA_INLINE friend ByteDot fma(ByteDot x, ByteDot w, ByteDot acc) {
    Words pairs;  // NOLINT(misc-const-correctness): an output of the asm
    asm("vpmaddubsw %3, %2, %1\n vpmaddwd %4, %1, %1\n vpaddd %1, %0, %0"
        : "+v"(acc.words), "=&v"(pairs)
        : "v"(w.words), "v"(x.words), "v"(Words{} + 0x00010001U));
    return acc;
  }
};

/// What `ByteDot` requires of quantized inputs.
template <class Codes>
struct InputConstraints {
  /// The bits of the magnitude that gets the level 127. Narrow vectors have a shorter reduction.
  template <Count C>
  MSGLA_INLINE static Word find_max_magnitude_bits(const float* x, C count) {
    if constexpr (std::same_as<C, int>) {
      return find_bound<8>(x, count);
    } else {
      constexpr bool is_full = C::value == Codes::group_size;
      constexpr int partial_lane_count = C::value > 4 ? 8 : 4;
      return find_bound<(is_full ? native_lane_count : partial_lane_count)>(x, count);
    }
  }

 private:
  // Below the limit by what rounding may add, 1/2 per level. Equal inputs get an integer level,
  // so they have no common error.
  static constexpr float max_pair_sum = 2 * 63;

  template <int Lanes, Count C>
  MSGLA_INLINE static Word find_bound(const float* x, C count) {
    using Values = VectorExtension<float, Lanes>::type;
    using Bits = VectorExtension<Word, Lanes>::type;
    // Bits order magnitudes, with NaN as the largest.
    Bits bound = Bits{} + std::bit_cast<Word>(min_magnitude);
    const auto include = [&](Values values) MSGLA_INLINE_LAMBDA {
      const Bits bits = std::bit_cast<Bits>(values) & 0x7fffffffU;
      bound = bound > bits ? bound : bits;
    };
    const auto add_inputs = [&](Values inputs) MSGLA_INLINE_LAMBDA {
      include(inputs);
      include((inputs + swap_lanes<1>(inputs)) * (max_level / max_pair_sum));
    };
    const int full_count = count / Lanes * Lanes;
    for (int first = 0; first < full_count; first += Lanes) {
      Values inputs;
      std::memcpy(&inputs, x + first, sizeof inputs);
      add_inputs(inputs);
    }
    if constexpr (std::same_as<C, int>) {
      const __m256i mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count - full_count),
                                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
      if (full_count < count) add_inputs(_mm256_maskload_ps(x + full_count, mask));
    } else if constexpr (C::value % Lanes != 0) {
      constexpr int remainder = C::value % Lanes;
      if constexpr (Lanes == 8 && remainder <= 4) {
        add_inputs(__builtin_shufflevector(load_partial<remainder, Float4>(x + full_count),
                                           Float4{}, 0, 1, 2, 3, 4, 5, 6, 7));
      } else {
        add_inputs(load_partial<remainder, Values>(x + full_count));
      }
    }
    return reduce_max<Lanes / 2>(bound);
  }

  /// Lane i gets lane i ^ Distance.
  template <int Distance, class V>
  MSGLA_INLINE static V swap_lanes(V vector) {
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) MSGLA_INLINE_LAMBDA {
      return __builtin_shufflevector(vector, vector, (Lane ^ Distance)...);
    }(std::make_integer_sequence<int, sizeof(V) / sizeof(Word)>{});
  }

  template <int Distance, class Bits>
  MSGLA_INLINE static Word reduce_max(Bits bits) {
    if constexpr (Distance == 0) {
      return bits[0];
    } else {
      const Bits swapped = swap_lanes<Distance>(bits);
      return reduce_max<Distance / 2>(bits > swapped ? bits : swapped);
    }
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
