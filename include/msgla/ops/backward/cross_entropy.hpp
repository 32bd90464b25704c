// The cross-entropy loss and its gradient, without storing the logits.
//
// With e = exp(logits - shift) for any shift, the loss is log(sum(e) / e[target]), and
// d_logits = (e - sum(e) one_hot(target)) / sum(e). The shift is the target's logit, which is known
// before the head's GEMM, so e is that GEMM's epilogue. 1 / sum(e) is a factor of the whole row, so
// it goes on the narrow operand of the two GEMMs that consume d_logits.
#pragma once

#include <cfloat>
#include <cmath>

#include "msgla/core/token.hpp"
#include "msgla/core/views.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// y = exp(x W^T - shift)
template <int N>
struct ExpEpilogue {
  static constexpr bool is_linear = false;
  static constexpr int column_count = N;
  static constexpr int pair_offset = 0;

  const float* shifts;       // [M]
  Rows<float> accumulators;  // [M, N]; may be y

  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE float load(auto /*columns*/, Index row) const {
    return shifts[row];
  }

  template <class V>
  MSGLA_HOST_DEVICE MSGLA_INLINE V operator()(float shift, V logits) const {
    return exp(logits - shift);
  }
};

/// Writes the shifts: each row's target logit, or FLT_MAX if its target is negative.
template <class T, int D>
struct TargetLogits {
  static constexpr int width = 2 * D;

  Rows<T> h;               // [rows, D]
  Rows<const float> head;  // [vocab, D]
  const Token* targets;    // [rows]
  float* shifts;           // [rows]

  [[nodiscard]] int get_item_count() const { return static_cast<int>(h.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int row) const {
    const float shift = targets[row] >= 0 ? compute_logit(group, row, targets[row]) : FLT_MAX;
    if (group.rank() == 0) shifts[row] = shift;
  }

  template <class ThreadGroup>
  [[nodiscard]] MSGLA_HOST_DEVICE float compute_logit(const ThreadGroup& group, int row,
                                                      Token token) const {
    return group.sum_columns(ColumnCount<D>{}, [&](auto columns) {
      return columns.load(h[row]) * columns.load(head[token]);
    });
  }
};

/// Writes the losses, and factors `weight` d_logits into e and one factor per row. It multiplies h
/// by those factors. A row whose target is negative has a loss and a factor of 0.
template <class T, int D, int Vocab>
struct CrossEntropyBackward {
  static constexpr int width = min(Vocab, 16384);  // a wider thread group would idle after the sum

  TargetLogits<T, D> inputs;
  Rows<T> e;  // [rows, Vocab], from ExpEpilogue
  float weight;
  float* losses;   // [rows]
  float* factors;  // [rows]

  [[nodiscard]] int get_item_count() const { return inputs.get_item_count(); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int row) const {
    const Token target = inputs.targets[row];
    float factor = 0;
    float loss = 0;
    if (target >= 0) {
      auto target_term = static_cast<float>(e[row][target]);
      float log_target_term = logf(target_term);
      float sum = sum_row(group, row);
      if (sum > max_term || target_term < 1 / max_term) {
        log_target_term = recompute_row(group, row);
        target_term = static_cast<float>(e[row][target]);
        sum = sum_row(group, row);
      }
      factor = weight / sum;
      loss = logf(sum) - log_target_term;
      group.sync();
      if (group.rank() == 0) e[row][target] = static_cast<T>(target_term - sum);
    }
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      columns.store(inputs.h[row], columns.load(inputs.h[row]) * factor);
    });
    if (group.rank() != 0) return;
    losses[row] = loss;
    factors[row] = factor;
  }

 private:
  /// Past this, a loss of 44 nats, e could overflow or the factor underflow.
  static constexpr float max_term = 0x1p64F;

  /// The terms are bounded, so that their sum is finite under -ffast-math too.
  template <class ThreadGroup>
  [[nodiscard]] MSGLA_HOST_DEVICE float sum_row(const ThreadGroup& group, int row) const {
    return group.sum_columns(ColumnCount<Vocab>{},
                             [&](auto columns) { return min(columns.load(e[row]), 2 * max_term); });
  }

  /// The slow path: shifts the row by its largest logit instead. Returns log(e[target]).
  template <class ThreadGroup>
  [[nodiscard]] MSGLA_HOST_DEVICE float recompute_row(const ThreadGroup& group, int row) const {
    float shift = -FLT_MAX;
    for (Token token = 0; token < Vocab; ++token) {
      shift = fmaxf(shift, inputs.compute_logit(group, row, token));
    }
    for (Token token = 0; token < Vocab; ++token) {
      const float term = expf(inputs.compute_logit(group, row, token) - shift);
      if (group.rank() == 0) e[row][token] = static_cast<T>(term);
    }
    group.sync();
    return inputs.shifts[row] - shift;
  }
};

/// x[row] *= factors[row]
template <class T, int D>
struct ScaleRows {
  static constexpr int width = D;

  Rows<T> x;
  const float* factors;

  [[nodiscard]] int get_item_count() const { return static_cast<int>(x.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int row) const {
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      columns.store(x[row], columns.load(x[row]) * factors[row]);
    });
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
