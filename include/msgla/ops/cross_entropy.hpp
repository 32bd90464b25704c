// The cross-entropy loss of each row of logits.
#pragma once

#include <cmath>

#include "msgla/core/token.hpp"
#include "msgla/core/views.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// loss = log(sum(exp(logits))) - logits[target]
template <int Vocab>
struct CrossEntropy {
  static constexpr int width = Vocab;

  Rows<const float> logits;
  const Token* targets;
  float* losses;

  [[nodiscard]] int get_item_count() const { return static_cast<int>(logits.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int row) const {
    const float* row_logits = logits[row];
    const float max_logit = group.max_columns(
        ColumnCount<Vocab>{}, [&](auto columns) { return columns.load(row_logits); });
    const float exp_sum = group.sum_columns(ColumnCount<Vocab>{}, [&](auto columns) {
      return exp(columns.load(row_logits) - max_logit);
    });
    if (group.rank() == 0) losses[row] = logf(exp_sum) + (max_logit - row_logits[targets[row]]);
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
