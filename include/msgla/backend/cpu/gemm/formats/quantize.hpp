// Group-wise quantization to a scale and small integers: of weights once, and of inputs per GEMM.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "msgla/backend/cpu/gemm/formats/codes.hpp"
#include "msgla/backend/cpu/gemm/formats/panels.hpp"
#include "msgla/backend/cpu/gemm/kernels/kernel.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// A group of consecutive inputs of one row: x = scale * level.
template <class Codes>
struct InputGroup {
  using Kernel = IntegerKernel<Codes>;
  using Level = Kernel::Level;

  std::array<Level, Codes::group_size> levels;  // in the kernel's order
  float scale;                                  // not finite if an input is not
  Word initial_sum;                             // cancels the kernel's code_bias, if it has one

  /// The magnitude that gets `max_level`, for the first `count` inputs of the group.
  MSGLA_INLINE static float find_max_magnitude(const float* x, Count auto count) {
    return std::bit_cast<float>(find_max_magnitude_bits(x, count));
  }

  MSGLA_INLINE void quantize(const float* __restrict x, Count auto count, float max_magnitude) {
    scale = max_magnitude * (1.0F / max_level);
    if (count % Kernel::level_multiple != 0) {
      std::fill_n(levels.data() + count - count % Kernel::level_multiple, Kernel::level_multiple,
                  0);
    }
    store_levels(x, count, max_level / max_magnitude);
  }

 private:
  /// At least `min_magnitude`. Works on the floats' bits, where the compiler may vectorize and NaN
  /// is the largest value.
  MSGLA_INLINE static Word find_max_magnitude_bits(const float* x, Count auto count) {
    if constexpr (requires { Kernel::find_max_magnitude_bits(x, count); }) {
      return Kernel::find_max_magnitude_bits(x, count);
    }
    auto max_bits = std::bit_cast<std::int32_t>(min_magnitude);
    for_each_index<scalar_unroll_count>(count, [&](Index i) MSGLA_INLINE_LAMBDA {
      std::int32_t bits = 0;
      std::memcpy(&bits, x + i, sizeof bits);
      max_bits = std::max(max_bits, bits & 0x7fffffff);
    });
    // Reloading x costs less than moving it between the integer and the float registers.
    if constexpr (is_microcontroller) asm volatile("" : : : "memory");
    return static_cast<Word>(max_bits);
  }

  MSGLA_INLINE void store_levels(const float* __restrict x, Count auto count, float inverse_scale) {
    if constexpr (requires { Kernel::store_levels(x, count, inverse_scale, levels.data()); }) {
      return Kernel::store_levels(x, count, inverse_scale, levels.data());
    }
    Word level_sum = 0;
    for_each_index<scalar_unroll_count>(count, [&](Index i) MSGLA_INLINE_LAMBDA {
      // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): InputScales::apply wrote all of them
      const Word bits = round_product(x[i], inverse_scale);
      levels.data()[Kernel::get_level_index(static_cast<int>(i))] = static_cast<Level>(bits);
      level_sum += bits - std::bit_cast<Word>(rounding_constant);
    });
    if constexpr (Kernel::code_bias != 0) initial_sum = 0U - level_sum * Kernel::code_bias;
  }

  /// With SIMD, the loops are left to the vectorizer.
  static constexpr int scalar_unroll_count = native_lane_count == 1 ? 8 : 1;
};

/// One group of each output of a cache line: w = scale * level.
template <class Codes>
struct WeightGroup {
  Word scale_bits[line_outputs];  // bf16 numbers of either sign; NaN if a weight is not finite

  /// Replaces each of `weights` by its level.
  explicit WeightGroup(LineWeights* weights) {
    const std::array<Word, line_outputs> max_bits = find_max_magnitude_bits(weights);
    LineWeights scales;
    for (int first = 0; first < line_outputs; first += native_lane_count) {
      Floats group[Codes::group_size];
      for (int k = 0; k < Codes::group_size; ++k) group[k] = Floats::load(weights[k] + first);
      find_best_scale(group).store(scales + first);
      for (int i = first; i < first + native_lane_count; ++i) {
        scale_bits[i] = to_bf16(scales[i]);
        scales[i] = std::bit_cast<float>(scale_bits[i] << 16U);
      }
      const Floats inverse = divide_or_zero(1.0F, Floats::load(scales + first));
      for (int k = 0; k < Codes::group_size; ++k) {
        const Floats level = Codes::round_to_level(group[k] * inverse);
        level.store(weights[k] + first);
      }
    }
    for (std::size_t i = 0; i < max_bits.size(); ++i) {
      if (max_bits[i] < exponent_mask<float>) continue;
      scale_bits[i] = 0x7fc0;
      for (int k = 0; k < Codes::group_size; ++k) weights[k][i] = 0;
    }
  }

 private:
  /// Of each output. The bits show a weight that is not finite, also under -ffast-math.
  static std::array<Word, line_outputs> find_max_magnitude_bits(const LineWeights* weights) {
    std::array<Word, line_outputs> max_bits{};
    for (int k = 0; k < Codes::group_size; ++k) {
      for (std::size_t i = 0; i < max_bits.size(); ++i) {
        Word bits = 0;
        std::memcpy(&bits, &weights[k][i], sizeof bits);
        max_bits[i] = std::max(max_bits[i], bits & 0x7fffffffU);
      }
    }
    return max_bits;
  }

  static Floats abs(Floats value) { return max(value, 0.0F - value); }

  static Floats divide_or_zero(Floats numerator, Floats denominator) {
    return select_if_at_least(abs(denominator), min_magnitude, numerator / denominator, 0.0F);
  }

  /// For each candidate level of the largest weight, fits a scale by least squares. Returns the
  /// scale with the smallest squared error: the first one, unless another is clearly better.
  static Floats find_best_scale(const Floats (&weights)[Codes::group_size]) {
    Floats largest = 0.0F;
    for (const Floats w : weights) {
      largest = select_if_at_least(abs(w), abs(largest), w, largest);
    }
    const Floats inverse_largest = divide_or_zero(1.0F, largest);
    Floats best = 0.0F;
    Floats best_explained = 0.0F;
    for (const float candidate : Codes::max_candidates) {
      Floats dot_product = 0.0F;
      Floats square_sum = 0.0F;
      for (const Floats w : weights) {
        const Floats level = Codes::round_to_level(w * inverse_largest * candidate);
        dot_product = fma(level, w * inverse_largest, dot_product);
        square_sum = fma(level, level, square_sum);
      }
      const Floats scale = divide_or_zero(dot_product, square_sum);
      best = select_if_at_least(best_explained * (1 + 1e-5F), scale * dot_product, best, scale);
      best_explained = max(best_explained, scale * dot_product);
    }
    return best * largest;
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
