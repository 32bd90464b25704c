// A device leaves rows between its sequences unused, and a weight's gradient sums over all rows.
#pragma once

#include "msgla/ops/plan.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Zeroes the unused rows of each branch's array of matrices. An item is every n-th of the rows
/// after one segment.
template <class T, int N, class Matrices>
struct ZeroUnusedRows {
  static constexpr int width = 256;

  Plan<N> plan;
  PerBranch<Matrices, N> matrices;
  int items_per_segment = ceil_div(plan.token_count / max(plan.sequence_count, 1) + 1, 16);

  [[nodiscard]] int get_item_count() const { return N * plan.sequence_count * items_per_segment; }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    const BranchPlan& branch = plan.branch[item % N];
    const int index = item / N % plan.sequence_count;
    const int end =
        index + 1 < plan.sequence_count ? branch.segments[index + 1].first_row : branch.row_count;
    const int first = branch.segments[index].first_row + branch.segments[index].row_count;
    for (int row = first + item / N / plan.sequence_count; row < end; row += items_per_segment) {
      for (const Rows<T> matrix : matrices[item % N].values) {
        for (int column = group.rank(); column < matrix.cols; column += group.size()) {
          matrix[row][column] = static_cast<T>(0.0F);
        }
      }
    }
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
