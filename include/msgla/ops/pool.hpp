// Masked pooling at every scale, and the router's logits, in one pass over the input.
#pragma once

#include "msgla/core/spec.hpp"
#include "msgla/core/views.hpp"
#include "msgla/ops/plan.hpp"
#include "msgla/ops/rowwise_op.hpp"
#include "msgla/ops/token_search.hpp"

namespace msgla::inline MSGLA_ABI::detail {

template <class T>
struct PoolBranch {
  Rows<T> pooled;           // [rows, D]
  PerState<float> pending;  // [D]: the current window's partial sum; unused at scale 1
  bool needs_pooling;       // false if the branch reads the input itself
};

struct Router {
  const float* weight = nullptr;  // [N, D]
  const float* bias = nullptr;    // [N]
  Rows<float> logits;             // [tokens, N]; null for no router
};

/// u = the sum of a window's unmasked tokens / their count. A token's item writes the rows that it
/// completes. A segment's first row and its new pending sum are one item, as both access the state.
/// Under Pooling::last_token each token overwrites the sum, and the count is 1.
template <class T, int D, int N, Pooling P>
struct Pool {
  static constexpr int width = D * N;
  static constexpr bool is_batched = true;

  Plan<N> plan;
  Rows<const T> x;  // [tokens, D]
  PerBranch<PoolBranch<T>, N> branch;
  Router router;

  [[nodiscard]] int get_item_count() const {
    return N == 1 && !branch[0].needs_pooling ? 0 : plan.sequence_count * N + plan.token_count;
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    run_items<1>(group, item);
  }

  /// Several tokens share the loads of the router's weights.
  template <int Count, class ThreadGroup>
  MSGLA_HOST_DEVICE MSGLA_INLINE void run_items(const ThreadGroup& group, int first_item) const {
    const int first_token = first_item - plan.sequence_count * N;
    if (router.logits.data != nullptr && first_token + Count > 0 && plan.token_count > 0) {
      compute_router_logits<Count>(group, first_token);
    }
    for (int i = 0; i < Count && first_token + i < plan.token_count; ++i) {
      const int item = first_item + i;
      if (first_token + i >= 0) {
        pool_completed_windows(group, first_token + i);
      } else {
        pool_boundary_windows(group, item / plan.sequence_count, item % plan.sequence_count);
      }
    }
  }

  /// Requires segment.row_count > 0. It does not modify the pending sum.
  template <class ThreadGroup>
  MSGLA_HOST_DEVICE MSGLA_INLINE void pool_first_row(const ThreadGroup& group, int b,
                                                     const Segment& segment) const {
    const TokenRange window{segment.sequence.first_token,
                            plan.branch[b].window_ends[segment.first_row]};
    pool_window(group, trim_padding(group, window), get_pending_sum(b, segment),
                segment.pending_token_count, branch[b].pooled[segment.first_row]);
  }

  /// All items of a batch that is one unmasked token, without the plan's tables. The pending sum
  /// of branch b has `pending_token_counts[b]` tokens.
  template <class ThreadGroup>
  MSGLA_INLINE void run_single_token(const ThreadGroup& group,
                                     const PerBranch<int, N>& pending_token_counts) const {
    if (router.logits.data != nullptr) compute_router_logits<1>(group, 0);
    MSGLA_UNROLL
    for (int b = 0; b < N; ++b) {
      if (!branch[b].needs_pooling) continue;
      float* pending = branch[b].pending[0];
      if (plan.branch[b].row_count > 0) {
        pool_window(group, {0, 1}, pending, pending_token_counts[b], branch[b].pooled[0]);
        store_sum(group, {1, 1}, nullptr, pending);
      } else {
        store_sum(group, {0, 1}, pending, pending);
      }
    }
  }

 private:
  template <class ThreadGroup>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE TokenRange trim_padding(const ThreadGroup& group,
                                                                       TokenRange tokens) const {
    if (plan.mask.bytes == nullptr) return tokens;
    return trim_range(group, tokens, [&](int token) { return plan.mask[token]; });
  }

  [[nodiscard]] MSGLA_HOST_DEVICE float* get_pending_sum(int b, const Segment& segment) const {
    return plan.branch[b].scale > 1 ? branch[b].pending[segment.sequence.state_index] : nullptr;
  }

  /// Tokens outside the batch load the nearest one, so that no load needs a branch.
  template <int Count, class ThreadGroup>
  MSGLA_HOST_DEVICE MSGLA_INLINE void compute_router_logits(const ThreadGroup& group,
                                                            int first_token) const {
    if (Count == 1 && !plan.mask[first_token]) return;
    const auto get_token = [&](int i) {
      return min(max(first_token + i, 0), plan.token_count - 1);
    };
    float partial_dots[to_size(N)][to_size(Count)];
    float biases[to_size(N)];
    MSGLA_UNROLL
    for (int b = 0; b < N; ++b) {
      const float* weight = router.weight + Index{b} * D;
      biases[b] = router.bias[b];
      MSGLA_UNROLL
      for (int i = 0; i < Count; ++i) {
        partial_dots[b][i] = group.sum_thread_columns(ColumnCount<D>{}, [&](auto columns) {
          return columns.load(x[get_token(i)]) * columns.load(weight);
        });
      }
    }
    MSGLA_UNROLL
    for (int i = 0; i < Count; ++i) {
      MSGLA_UNROLL
      for (int b = 0; b < N; ++b) {
        const float logit = group.all_reduce_sum(partial_dots[b][i]) + biases[b];
        if (group.rank() == 0 && get_token(i) == first_token + i && plan.mask[get_token(i)]) {
          router.logits[get_token(i)][b] = logit;
        }
      }
    }
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE MSGLA_INLINE void pool_completed_windows(const ThreadGroup& group,
                                                             int token) const {
    TokenMapEntry token_map[to_size(N)];
    MSGLA_UNROLL
    for (int b = 0; b < N; ++b) token_map[b] = plan.branch[b].token_map[token];
    MSGLA_UNROLL
    for (int b = 0; b < N; ++b) {
      const int row = token_map[b].completed_row;
      if (!branch[b].needs_pooling || row == no_row || token_map[b].row_in_segment == 0) continue;
      const int first = plan.mask.bytes != nullptr ? plan.branch[b].window_ends[row - 1]
                                                   : token + 1 - plan.branch[b].scale;
      pool_window(group, trim_padding(group, {first, token + 1}), nullptr, 0,
                  branch[b].pooled[row]);
    }
  }

  template <class Accessor>
  MSGLA_HOST_DEVICE MSGLA_INLINE auto sum_tokens(Accessor columns, TokenRange tokens,
                                                 const float* initial_sum) const {
    auto acc = initial_sum != nullptr ? columns.load(initial_sum) : columns.zero();
    for (int t = tokens.first; t < tokens.end; ++t) {
      if (!plan.mask[t]) continue;
      acc = P == Pooling::mean ? acc + columns.load(x[t]) : columns.load(x[t]);
    }
    return acc;
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE MSGLA_INLINE void pool_window(const ThreadGroup& group, TokenRange tokens,
                                                  const float* initial_sum, int token_count,
                                                  T* row) const {
    for (int t = tokens.first; t < tokens.end; ++t) token_count += plan.mask[t] ? 1 : 0;
    const float inverse_count = P == Pooling::mean ? 1.0F / static_cast<float>(token_count) : 1.0F;
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      columns.store(row, sum_tokens(columns, tokens, initial_sum) * inverse_count);
    });
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE MSGLA_INLINE void store_sum(const ThreadGroup& group, const TokenRange& tokens,
                                                const float* initial_sum, float* sum) const {
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      columns.store(sum, sum_tokens(columns, tokens, initial_sum));
    });
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void pool_boundary_windows(const ThreadGroup& group, int b,
                                               int sequence_index) const {
    if (!branch[b].needs_pooling) return;
    const BranchPlan& branch_plan = plan.branch[b];
    const Segment segment = branch_plan.segments[sequence_index];
    float* pending = get_pending_sum(b, segment);
    const float* initial_sum = pending;
    TokenRange remainder{segment.sequence.first_token,
                         segment.sequence.first_token + segment.sequence.token_count};
    if (segment.row_count > 0) {
      const int last_end = branch_plan.window_ends[segment.first_row + segment.row_count - 1];
      pool_first_row(group, b, segment);
      remainder.first = last_end;
      initial_sum = nullptr;
    }
    if (pending == nullptr) return;
    store_sum(group, trim_padding(group, remainder), initial_sum, pending);
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
