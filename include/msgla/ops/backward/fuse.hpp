// Gradients of hold and fusion. The initial state is a constant. One item gathers all terms of each
// sum, so there are no atomics and the results are deterministic.
#pragma once

#include "msgla/ops/fuse.hpp"
#include "msgla/ops/token_search.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// dy[row] = the sum of weight * d_out over the tokens that have this source row.
template <class T, int D, int N>
struct HoldBackward {
  static constexpr int width = D * N;

  Plan<N> plan;
  Rows<const float> weights;  // [tokens, N]; null for weights of 1 / N
  Rows<const T> d_out;        // [tokens, D]
  PerBranch<Rows<T>, N> dy;   // [rows, D]

  [[nodiscard]] int get_item_count() const { return plan.token_count; }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int token) const {
    MSGLA_UNROLL
    for (int b = 0; b < N; ++b) {
      const TokenMapEntry* token_map = plan.branch[b].token_map;
      const int row = token_map[token].completed_row;
      if (row == no_row) continue;
      const SequenceSlice sequence =
          plan.branch[b].segments[token_map[token].sequence_index].sequence;
      const int sequence_end = sequence.first_token + sequence.token_count;
      const bool has_mask = plan.mask.bytes != nullptr;
      TokenRange readers{token, min(token + plan.branch[b].scale, sequence_end)};
      if (has_mask) {
        readers.end = find_token(group, {token + 1, sequence_end},
                                 [&](int t) { return token_map[t].completed_row != no_row; });
        readers = trim_range(group, readers, [&](int t) { return token_map[t].source_row == row; });
      }
      group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
        auto acc = columns.zero();
        for (int t = readers.first; t < readers.end; ++t) {
          if (has_mask && token_map[t].source_row != row) continue;
          acc =
              fma(columns.load(d_out[t]), weights.data != nullptr ? weights[t][b] : 1.0F / N, acc);
        }
        columns.store(dy[b][row], acc);
      });
    }
  }
};

/// d_logit_b = w_b (p_b - sum of w p), with p_b = d_out . y_b[source row]. `d_logits` may alias
/// `weights`.
template <class T, int D, int N, class Out>
struct RouterBackward {
  static constexpr int width = D * N;

  Plan<N> plan;
  PerBranch<HeldBranch<T>, N> y;  // `held` is that of the initial state; null for 0
  Rows<const float> weights;
  Rows<const T> d_out;
  Rows<Out> d_logits;

  [[nodiscard]] int get_item_count() const { return plan.token_count; }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int token) const {
    float weight[to_size(N)];
    float dot[to_size(N)];
    float mean = 0;
    MSGLA_UNROLL
    for (int b = 0; b < N; ++b) {
      const int source_row = plan.branch[b].token_map[token].source_row;
      weight[b] = weights[token][b];
      const auto get_products = [&](auto columns) {
        return columns.load(d_out[token]) * y[b].load(columns, source_row);
      };
      const bool is_zero = source_row == no_row || (source_row < 0 && y[b].held.data == nullptr);
      dot[b] = is_zero ? 0 : group.sum_columns(ColumnCount<D>{}, get_products);
      mean += weight[b] * dot[b];
    }
    group.sync();
    if (group.rank() != 0) return;
    MSGLA_UNROLL
    for (int b = 0; b < N; ++b) d_logits[token][b] = static_cast<Out>(weight[b] * (dot[b] - mean));
  }
};

/// Null `logits` mean equal weights, and have no gradient. `weights` is scratch, [tokens, N].
template <int D, class B, class T, int N, class Out>
void fuse_backward(B& backend, const Plan<N>& plan, const PerBranch<HeldBranch<T>, N>& y,
                   Rows<const float> logits, Rows<float> weights, Rows<const T> d_out,
                   const PerBranch<Rows<T>, N>& dy, Rows<Out> d_logits) {
  if (logits.data == nullptr) return backend.run(HoldBackward<T, D, N>{plan, {}, d_out, dy});
  backend.run(WriteRoutingWeights<N>{logits, plan.mask, weights});
  const HoldBackward<T, D, N> hold{plan, weights, d_out, dy};
  const RouterBackward<T, D, N, Out> router{plan, y, weights, d_out, d_logits};
  if (static_cast<void*>(d_logits.data) != weights.data)
    return backend.run(chain_ops(hold, router));
  backend.run(hold);  // which reads the weights of later tokens
  backend.run(router);
}

}  // namespace msgla::inline MSGLA_ABI::detail
