// The gradient of the input, through pooling and the router. The initial state is a constant.
#pragma once

#include "msgla/core/spec.hpp"
#include "msgla/ops/plan.hpp"
#include "msgla/ops/rowwise_op.hpp"
#include "msgla/ops/token_search.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// dx = sum over b of d_pooled_b[the token's row] / its token count + d_logits[b] * router[b].
template <class T, int D, int N, Pooling P>
struct PoolBackward {
  static constexpr int width = D * N;

  Plan<N> plan;
  PerBranch<Rows<const T>, N> d_pooled;  // [rows, D]
  Rows<const T> d_logits;                // [tokens, N]; null for no router
  const float* router;                   // [N, D]
  Rows<T> dx;                            // [tokens, D]

  [[nodiscard]] int get_item_count() const { return plan.token_count; }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int token) const {
    const bool has_logits = d_logits.data != nullptr && plan.mask[token];
    Contribution contributions[to_size(N)];
    float d_logit[to_size(N)];
    MSGLA_UNROLL
    for (int b = 0; b < N; ++b) {
      contributions[b] = find_contribution(group, plan.branch[b], token);
      d_logit[b] = has_logits ? static_cast<float>(d_logits[token][b]) : 0.0F;
    }
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      auto acc = columns.zero();
      MSGLA_UNROLL
      for (int b = 0; b < N; ++b) {
        if (contributions[b].row != no_row) {
          acc = fma(columns.load(d_pooled[b][contributions[b].row]), contributions[b].weight, acc);
        }
        if (has_logits) acc = fma(columns.load(router + Index{b} * D), d_logit[b], acc);
      }
      columns.store(dx[token], acc);
    });
  }

 private:
  struct Contribution {
    int row = no_row;  // no_row for a masked token, or one in an incomplete window
    float weight = 0;
  };

  template <class ThreadGroup>
  [[nodiscard]] MSGLA_HOST_DEVICE Contribution find_contribution(const ThreadGroup& group,
                                                                 const BranchPlan& branch,
                                                                 int token) const {
    if (!plan.mask[token]) return {};
    int last = find_token(group, {token, plan.token_count},
                          [&](int t) { return branch.token_map[t].completed_row != no_row; });
    if (last == plan.token_count) return {};
    const TokenMapEntry entry = branch.token_map[last];
    if (entry.sequence_index != branch.token_map[token].sequence_index) return {};
    const int row = entry.completed_row;
    if (P == Pooling::last_token) {
      while (!plan.mask[last]) --last;
      return {last == token ? row : no_row, 1.0F};
    }
    const bool is_first_row = entry.row_in_segment == 0;
    if (plan.mask.bytes == nullptr && !is_first_row) {
      return {row, 1.0F / static_cast<float>(branch.scale)};
    }

    const Segment& segment = branch.segments[entry.sequence_index];
    const int start = is_first_row ? segment.sequence.first_token : branch.window_ends[row - 1];
    const int first = find_token(group, {start, token}, [&](int t) { return plan.mask[t]; });
    int token_count = is_first_row ? segment.pending_token_count : 0;
    for (int t = first; t <= last; ++t) token_count += plan.mask[t] ? 1 : 0;
    return {row, 1.0F / static_cast<float>(token_count)};
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
