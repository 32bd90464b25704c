// Causal hold and fusion. Hold is an index from the plan, never a buffer.
#pragma once

#include <cfloat>
#include <cmath>

#include "msgla/core/views.hpp"
#include "msgla/ops/backend.hpp"
#include "msgla/ops/plan.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

template <class T>
struct HeldBranch {
  Rows<const T> y;       // [rows, D]
  PerState<float> held;  // [D]: the last output of earlier calls; unused at scale 1

  template <class Accessor>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE auto load(Accessor columns, int source_row) const {
    return source_row >= 0 ? columns.load(y[source_row])
                           : columns.load(held[decode_state_index(source_row)]);
  }
};

/// exp(x) for x <= 0, by the thread group's own function if it has one.
template <class ThreadGroup>
MSGLA_HOST_DEVICE MSGLA_INLINE float exp_nonpositive(float x) {
  if constexpr (requires { ThreadGroup::exp_nonpositive(x); }) {
    return ThreadGroup::exp_nonpositive(x);
  } else {
    return expf(x);
  }
}

/// softmax(logits[token]); equal weights if there are no logits.
template <int N, class ThreadGroup = void>
MSGLA_HOST_DEVICE MSGLA_INLINE PerBranch<float, N> compute_routing_weights(Rows<const float> logits,
                                                                           Mask mask, int token) {
  PerBranch<float, N> weight{};
  const bool has_logits = logits.data != nullptr && mask[token];
  float max_logit = -FLT_MAX;
  float exp_sum = 0;
  MSGLA_UNROLL
  for (int b = 0; b < N; ++b) {
    weight[b] = has_logits ? logits[token][b] : 0.0F;
    max_logit = weight[b] > max_logit ? weight[b] : max_logit;
  }
  MSGLA_UNROLL
  for (int b = 0; b < N; ++b)
    exp_sum += weight[b] = exp_nonpositive<ThreadGroup>(weight[b] - max_logit);
  const float inverse_sum = 1 / exp_sum;
  MSGLA_UNROLL
  for (int b = 0; b < N; ++b) weight[b] *= inverse_sum;
  return weight;
}

/// Writes the routing weights that Fuse applies; 0 for a masked token.
template <int N>
struct WriteRoutingWeights {
  static constexpr int width = 8 * N;
  static constexpr int tokens_per_item = 32;

  Rows<const float> logits;  // [tokens, N]; null for no router
  Mask mask;
  Rows<float> out;  // [tokens, N]

  [[nodiscard]] int get_item_count() const {
    return ceil_div(static_cast<int>(out.rows), tokens_per_item);
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    const int end = min(static_cast<int>(out.rows), (item + 1) * tokens_per_item);
    for (int token = item * tokens_per_item + group.rank(); token < end; token += group.size()) {
      const PerBranch<float, N> weight =
          compute_routing_weights<N, ThreadGroup>(logits, mask, token);
      for (int b = 0; b < N; ++b) out[token][b] = mask[token] ? weight[b] : 0.0F;
    }
  }
};

/// out[t] = base[t] + sum over b of softmax(logits[t])[b] * y_b[source row of t]. A masked token
/// has no source row.
template <class T, int D, int N>
struct Fuse {
  static constexpr int width = D * N;

  Plan<N> plan;
  PerBranch<HeldBranch<T>, N> branch;
  Rows<const float> logits;  // [tokens, N]; null for weights of 1 / N
  Rows<T> out;               // [tokens, D]
  Rows<const T> base{};      // [tokens, D]; null for 0, and may be out

  [[nodiscard]] int get_item_count() const { return plan.token_count; }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int token) const {
    accumulate(group, token, compute_routing<ThreadGroup>(token));
  }

  /// The operands that do not depend on the branches' outputs.
  struct Routing {
    PerBranch<int, N> source_row;
    PerBranch<float, N> weight;
  };

  template <class ThreadGroup = void>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE Routing compute_routing(int token) const {
    PerBranch<int, N> source_row{};
    MSGLA_UNROLL
    for (int b = 0; b < N; ++b) source_row[b] = plan.branch[b].token_map[token].source_row;
    return {source_row, compute_routing_weights<N, ThreadGroup>(logits, plan.mask, token)};
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE MSGLA_INLINE void accumulate(const ThreadGroup& group, int token,
                                                 const Routing& routing) const {
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      auto acc = base.data != nullptr ? columns.load(base[token]) : columns.zero();
      MSGLA_UNROLL
      for (int b = 0; b < N; ++b) {
        const int row = routing.source_row[b];
        if (row != no_row) acc = fma(branch[b].load(columns, row), routing.weight[b], acc);
      }
      columns.store(out[token], acc);
    });
  }
};

/// Stores each sequence's last output in its state. Runs after Fuse reads the old one.
template <class T, int D, int N>
struct StoreHeldRows {
  static constexpr int width = D;

  Plan<N> plan;
  PerBranch<HeldBranch<T>, N> branch;

  [[nodiscard]] int get_item_count() const {
    return N == 1 && plan.branch[0].scale == 1 ? 0 : plan.sequence_count * N;
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    const int b = item / plan.sequence_count;
    if (plan.branch[b].scale == 1) return;
    const Segment& segment = plan.branch[b].segments[item % plan.sequence_count];
    const int row = segment.last_source_row;
    if (row < no_row) return;
    float* held = branch[b].held[segment.sequence.state_index];
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      columns.store(held, row == no_row ? columns.zero() : columns.load(branch[b].y[row]));
    });
  }
};

template <class B, class T, int D, int N>
void hold_and_fuse(B& backend, const Fuse<T, D, N>& fuse, const RowwiseOp auto&... next_ops) {
  const StoreHeldRows<T, D, N> store{fuse.plan, fuse.branch};
  if constexpr (sizeof...(next_ops) > 0 && !HostBackend<B>) {
    // A decode step is bound by the length of its dependency chain, not by memory traffic.
    if (fuse.plan.has_single_tokens()) {
      return backend.run_in_order(fuse.plan, fuse, fuse_ops(store, next_ops...));
    }
  }
  backend.run_in_order(fuse.plan, chain_ops(fuse, next_ops...), store);
}

}  // namespace msgla::inline MSGLA_ABI::detail
