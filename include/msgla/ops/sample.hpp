// Samples a token from each row of logits. It does not sort, so one thread group handles a row.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "msgla/core/finite.hpp"
#include "msgla/core/hash.hpp"
#include "msgla/core/token.hpp"
#include "msgla/core/views.hpp"
#include "msgla/ops/batch.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI {

struct Sampling {
  /// Divides the logits; 0 selects the argmax (greedy decoding).
  float temperature = 1;
  /// Keeps the `top_k` most probable tokens, and those tied with them; 0 keeps all.
  int top_k = 0;
  /// Then keeps the smallest set of most probable tokens whose mass is at least `top_p`, in (0, 1].
  float top_p = 1;
  std::uint64_t seed = 0;
  /// Ids from this one on are padding, and are never sampled; 0 if there are none.
  int vocab_size = 0;
};

namespace detail {

/// What is sampled from logits that contain NaN or +infinity, or that are all -infinity.
inline constexpr Token invalid_token = -1;

inline Sampling validate_sampling(const Sampling& options) {
  if (!is_finite(options.temperature) ||
      (options.temperature != 0 && options.temperature < FLT_MIN)) {
    fail("Sampling: temperature must be 0, or positive and finite, got ", options.temperature);
  }
  if (options.top_k < 0) fail("Sampling: top_k must be at least 0, got ", options.top_k);
  if (!is_finite(options.top_p) || options.top_p <= 0 || options.top_p > 1) {
    fail("Sampling: top_p must be in (0, 1], got ", options.top_p);
  }
  if (options.vocab_size < 0) {
    fail("Sampling: vocab_size must be at least 0, got ", options.vocab_size);
  }
  return options;
}

template <int Vocab>
struct Sample {
  static constexpr int width = Vocab;

  Sampling options;
  Rows<const float> logits;
  Rows<float> weights;         // scratch, [rows, Vocab]
  std::uint64_t* draw_counts;  // [rows]: the counter of each row's random sequence
  Token* tokens;               // [rows]
  Mask mask{};                 // masked rows are skipped

  /// Whether `weights` is accessed.
  static bool needs_scratch(const Sampling& options) {
    return options.temperature > 0 || is_vocab_padded(options);
  }

  [[nodiscard]] int get_item_count() const { return static_cast<int>(logits.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int row) const {
    if (!mask[row]) return;
    const float* scores = is_vocab_padded(options) ? mask_padding(group, row) : logits[row];
    const auto load_scores = [&](auto columns) { return columns.load(scores); };
    const float max_logit = group.max_columns(ColumnCount<Vocab>{}, load_scores);
    const float sum = group.sum_columns(ColumnCount<Vocab>{}, load_scores);  // max ignores NaN
    Token token = 0;
    if (is_nan(sum) || !is_finite(max_logit) || max_logit <= -FLT_MAX) {
      token = invalid_token;
    } else if (options.temperature == 0) {
      token = find_first(group, scores, max_logit);
    } else {
      float* weight = weights[row];
      group.for_each_column(ColumnCount<Vocab>{}, [&](auto columns) {
        columns.store(weight, exp((columns.load(scores) - max_logit) / options.temperature));
      });
      const float uniform = draw_uniform(group, row);
      token = draw_token(group, weight, find_min_weight(group, weight), uniform);
    }
    if (group.rank() == 0) tokens[row] = token;
  }

 private:
  MSGLA_HOST_DEVICE static bool is_vocab_padded(const Sampling& options) {
    return options.vocab_size > 0 && options.vocab_size < Vocab;
  }

  /// Returns a copy of the logits in which the padding ids have probability 0.
  template <class ThreadGroup>
  [[nodiscard]] MSGLA_HOST_DEVICE const float* mask_padding(const ThreadGroup& group,
                                                            int row) const {
    for (int i = group.rank(); i < Vocab; i += group.size()) {
      weights[row][i] = i < options.vocab_size ? logits[row][i] : -FLT_MAX;
    }
    group.sync();
    return weights[row];
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE static Token find_first(const ThreadGroup& group, const float* values,
                                            float value) {
    Token first = Vocab - 1;
    for (int i = group.rank(); i < Vocab; i += group.size()) {
      if (values[i] == value) first = min(first, i);
    }
    return -group.all_reduce_max(-first);
  }

  template <class ThreadGroup>
  [[nodiscard]] MSGLA_HOST_DEVICE float draw_uniform(const ThreadGroup& group, int row) const {
    const std::uint64_t count = draw_counts[row];
    group.sync();  // also publishes the weights
    if (group.rank() == 0) draw_counts[row] = count + 1;
    const std::uint64_t key =
        splitmix64(splitmix64(options.seed) + static_cast<std::uint64_t>(row));
    return static_cast<float>(splitmix64(key + (count + 1) * 0x9E3779B97F4A7C15ULL) >> 40U) *
           0x1p-24F;
  }

  /// Returns the largest threshold with `measure(threshold) >= target`, by binary search on its
  /// bits: floats in [0, 1] are ordered as their bit patterns.
  template <class Measure>
  MSGLA_HOST_DEVICE static float find_threshold(float target, Measure measure) {
    float best = 0;
    std::uint32_t bits = 0;
    for (std::uint32_t bit = 1U << 29U; bit != 0; bit >>= 1U) {
      const std::uint32_t candidate_bits = bits | bit;
      float threshold = 0;
      memcpy(&threshold, &candidate_bits, sizeof threshold);
      if (measure(threshold) >= target) {
        bits = candidate_bits;
        best = threshold;
      }
    }
    return best;
  }

  /// Returns the smallest weight that top-k and top-p keep.
  template <class ThreadGroup>
  MSGLA_HOST_DEVICE float find_min_weight(const ThreadGroup& group, const float* weight) const {
    const auto count = [&](float threshold) {
      return group.sum_columns(ColumnCount<Vocab>{},
                               [&](auto columns) { return step(threshold, columns.load(weight)); });
    };
    const auto mass = [&](float threshold) {
      return group.sum_columns(ColumnCount<Vocab>{}, [&](auto columns) {
        return step(threshold, columns.load(weight)) * columns.load(weight);
      });
    };
    float threshold = 0;
    if (options.top_k > 0) threshold = find_threshold(static_cast<float>(options.top_k), count);
    if (options.top_p < 1)
      threshold = fmaxf(threshold, find_threshold(options.top_p * mass(threshold), mass));
    return threshold;
  }

  /// Inverse transform sampling, with the tokens ordered by the thread that holds them.
  template <class ThreadGroup>
  MSGLA_HOST_DEVICE static Token draw_token(const ThreadGroup& group, const float* weight,
                                            float threshold, float uniform) {
    const auto get_kept_weight = [&](int i) { return weight[i] >= threshold ? weight[i] : 0.0F; };
    float partial_sum = 0;
    for (int i = group.rank(); i < Vocab; i += group.size()) partial_sum += get_kept_weight(i);
    float total = 0;
    float prefix_sum = group.inclusive_scan(partial_sum, total) - partial_sum;
    const float target = uniform * total;
    const int selected_rank =
        group.all_reduce_max(partial_sum > 0 && prefix_sum <= target ? group.rank() : 0);
    Token token = 0;
    if (group.rank() == selected_rank) {
      for (int i = group.rank(); i < Vocab && prefix_sum <= target; i += group.size()) {
        if (get_kept_weight(i) > 0) token = i;
        prefix_sum += get_kept_weight(i);
      }
    }
    return group.all_reduce_max(token);
  }
};

}  // namespace detail
}  // namespace msgla::inline MSGLA_ABI
