// A power of two per input of an integer matrix: W x = (W / scale) (scale x). It balances outlier
// channels, whose inputs are far larger than their group's and whose weights are as much smaller.
// Quantization would otherwise round those weights, and the group's other inputs, to 0.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>

#include "msgla/backend/cpu/gemm/formats/codes.hpp"
#include "msgla/backend/cpu/gemm/formats/panels.hpp"
#include "msgla/core/finite.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// Each scale is stored as the byte of its fp32 exponent. If all scales are 1, all bytes are 0.
///
/// The bytes follow the panels, unless there are at most `max_inline_count`. Such a matrix has one
/// group, so they fill the unused high halves of its first scale words.
class InputScales {
 public:
  static constexpr int max_inline_count = 2 * line_outputs;

  static constexpr std::size_t count_words(int input_count) {
    if (input_count <= max_inline_count) return 0;
    return to_size(round_up(ceil_div(input_count, 4), line_outputs));
  }

  /// The offset of a byte from the start of a matrix whose panels have `panel_word_count` words.
  static constexpr std::size_t get_offset(std::size_t panel_word_count, int input_count,
                                          int input) {
    const auto index = to_size(input);
    return input_count <= max_inline_count ? index / 2 * 4 + 2 + index % 2
                                           : panel_word_count * sizeof(Word) + index;
  }

  MSGLA_INLINE InputScales(const Word* matrix, std::size_t panel_word_count, int input_count)
      : first_(reinterpret_cast<const std::uint8_t*>(matrix) +
               get_offset(panel_word_count, input_count, 0)),
        is_inline_(input_count <= max_inline_count) {}

  [[nodiscard]] MSGLA_INLINE bool is_identity() const { return *first_ == 0; }

  [[nodiscard]] MSGLA_INLINE float operator[](int input) const {
    return is_identity() ? 1 : decode(first_[is_inline_ ? input / 2 * 4 + input % 2 : input]);
  }

  /// The inputs [first, first + count) of `x` times their scales, in `buffer` unless those are 1.
  MSGLA_INLINE const float* apply(const float* x, int first, int count, float* buffer) const {
    if (is_identity()) [[likely]]
      return x + first;
    multiply(first_ + first, is_inline_, x + first, count, buffer);
    return buffer;
  }

 private:
  MSGLA_INLINE static float decode(Word exponent) { return std::bit_cast<float>(exponent << 23U); }

  MSGLA_NOINLINE static void multiply(const std::uint8_t* exponents, bool is_inline, const float* x,
                                      int count, float* __restrict scaled) {
    if (is_inline) {
      const float* end = x + count;
#pragma GCC unroll 1
      for (; end - x >= 2; x += 2, scaled += 2, exponents += sizeof(Word)) {
        scaled[0] = x[0] * decode(exponents[0]);
        scaled[1] = x[1] * decode(exponents[1]);
      }
      if (x != end) *scaled = *x * decode(*exponents);
    } else {
      for (int k = 0; k < count; ++k) scaled[k] = x[k] * decode(exponents[k]);
    }
  }

  const std::uint8_t* first_;
  bool is_inline_;
};

/// Finds a matrix's input scales from its weights alone: the magnitudes of its columns, relative to
/// their median. Rows may have outliers too, so it balances both by Sinkhorn's iteration.
class InputScaleSearch {
  using Scratch [[gnu::may_alias]] = float;

 public:
  /// Writes the nonzero bytes of InputScales to the zeroed matrix `packed`. Needs no heap, as it
  /// borrows two of that matrix's words per input.
  MSGLA_NOINLINE static void run(Rows<const float> weights, Word* packed,
                                 std::size_t panel_word_count) {
    const auto input_count = static_cast<int>(weights.cols);
    const bool is_inline = input_count <= InputScales::max_inline_count;
    Word local_scratch[2 * InputScales::max_inline_count];
    Word* scratch = is_inline ? local_scratch : packed;
    const InputScaleSearch search(weights, reinterpret_cast<Scratch*>(scratch));
    if (search.balance_columns() && search.find_scales()) {
      auto* bytes = reinterpret_cast<std::uint8_t*>(packed);
      for (int k = 0; k < input_count; ++k) {
        bytes[InputScales::get_offset(panel_word_count, input_count, k)] =
            static_cast<std::uint8_t>(scratch[k] >> 23U);
      }
    }
    std::fill_n(scratch, 2 * input_count, 0);
  }

 private:
  static constexpr float min_outlier_ratio = 4;
  static constexpr float max_scale = 0x1p32F;
  static constexpr int max_iteration_count = 16;

  InputScaleSearch(Rows<const float> weights, Scratch* scratch)
      : weights_(weights), factors_(scratch), totals_(scratch + weights.cols) {}

  /// Sets `factors_` so that all columns of |W| * factors, with each row divided by its sum, have
  /// similar sums. Returns false if they do from the start, as in most matrices.
  [[nodiscard]] bool balance_columns() const {
    for (Index k = 0; k < weights_.cols; ++k) factors_[k] = 1;
    for (int iteration = 0; iteration < max_iteration_count; ++iteration) {
      reduce_rows([](float total, float share, float /*factor*/) { return total + share; });
      const float median = find_median(totals_);
      bool is_balanced = true;
      bool has_zero_column = false;
      for (Index k = 0; k < weights_.cols; ++k) {
        has_zero_column |= totals_[k] < min_magnitude;
        if (totals_[k] < min_magnitude) continue;
        const float ratio = median / totals_[k];
        is_balanced &= ratio < 1.5F && 1.5F * ratio > 1;
        factors_[k] = clamp_scale(factors_[k] * ratio);
      }
      if (is_balanced) return iteration > 0 || (has_zero_column && median >= min_magnitude);
    }
    return true;
  }

  /// Lets a column stay large only if it is in most rows. A few large weights are better left to
  /// their groups' scales, where they cost the other rows no precision.
  void reset_sparse_outliers() const {
    const float median = find_median(factors_);
    const float min_share = 2 / (static_cast<float>(weights_.cols) * median);
    reduce_rows([&](float votes, float share, float factor) {
      if (share >= min_share * factor) return votes + 1.0F;
      return share > 0 ? votes - 1.0F : votes;
    });
    for (Index k = 0; k < weights_.cols; ++k) {
      if (totals_[k] <= 0 && factors_[k] < median) factors_[k] = median;
    }
  }

  /// Replaces `factors_` by the scales, and returns whether any is not 1. A column is large if its
  /// mean is, and small if its maximum is.
  [[nodiscard]] bool find_scales() const {
    reset_sparse_outliers();
    reduce_rows(
        [](float total, float share, float /*factor*/) { return total < share ? share : total; });
    Scratch* means = factors_;
    Scratch* maxima = totals_;
    for (Index k = 0; k < weights_.cols; ++k) {
      means[k] = maxima[k] > 0 ? 1 / factors_[k] : 0;
      maxima[k] *= means[k];
    }
    const float median_mean = find_median(means);
    const float median_maximum = find_median(maxima);
    bool has_outlier = false;
    for (Index k = 0; k < weights_.cols; ++k) {
      const bool is_small = maxima[k] * min_outlier_ratio <= median_maximum;
      const bool is_outlier = is_small || means[k] >= median_mean * min_outlier_ratio;
      const float ratio = is_small ? maxima[k] / median_maximum : means[k] / median_mean;
      // Only the exponent is stored, so this rounds to the nearest power of two.
      factors_[k] = is_outlier ? clamp_scale(ratio) * std::numbers::sqrt2_v<float> : 1;
      has_outlier |= is_outlier;
    }
    return has_outlier;
  }

  /// Sets total = reduce(total, share, factor) down each column, from 0. The shares are |W| *
  /// factors, with each row divided by its sum. Skips rows that are zero or not finite.
  void reduce_rows(auto reduce) const {
    const Index column_count = weights_.cols;
    const Scratch* __restrict factors = factors_;
    Scratch* __restrict totals = totals_;
    for (Index k = 0; k < column_count; ++k) totals[k] = 0;
    for (Index row = 0; row < weights_.rows; ++row) {
      const float* values = weights_[row];
      LineWeights partial_sums{};
      Index k = 0;
      for (; k + line_outputs <= column_count; k += line_outputs) {
        for (int i = 0; i < line_outputs; ++i)
          partial_sums[i] += std::abs(values[k + i]) * factors[k + i];
      }
      float sum = 0;
      for (; k < column_count; ++k) sum += std::abs(values[k]) * factors[k];
      for (const float partial_sum : partial_sums) sum += partial_sum;
      if (!is_finite(sum) || sum < min_magnitude) continue;
      const float inverse_sum = 1 / sum;
      for (k = 0; k < column_count; ++k) {
        totals[k] = reduce(totals[k], std::abs(values[k]) * factors[k] * inverse_sum, factors[k]);
      }
    }
  }

  /// Of the columns' nonzero values, to 1%, by bisection on their bits; 0 if there are none.
  [[nodiscard]] float find_median(const Scratch* values) const {
    const auto count_from = [&](float bound) {
      Index count = 0;
      for (Index k = 0; k < weights_.cols; ++k) count += values[k] >= bound ? 1 : 0;
      return count;
    };
    const Index nonzero_count = count_from(min_magnitude);
    Word bits = 0;
    for (Word bit = 1U << 30U; bit >= 1U << 16U; bit >>= 1U) {
      if (2 * count_from(std::bit_cast<float>(bits | bit)) > nonzero_count) bits |= bit;
    }
    return std::bit_cast<float>(bits);
  }

  static float clamp_scale(float scale) { return std::clamp(scale, 1 / max_scale, max_scale); }

  Rows<const float> weights_;
  Scratch* factors_;  // [inputs]
  Scratch* totals_;   // [inputs]
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
