// Deterministic reductions, for the loss and the gradient norm.
#pragma once

#include "msgla/core/views.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// total += weight * the sum of one row
struct AccumulateSum {
  static constexpr int width = 1 << 15;

  Rows<const float> values;
  float weight;
  double* total;

  [[nodiscard]] static int get_item_count() { return 1; }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int /*item*/) const {
    double partial_sum = 0;
    for (Index i = group.rank(); i < values.cols; i += group.size())
      partial_sum += static_cast<double>(values.data[i]);
    double sum = 0;
    group.inclusive_scan(partial_sum, sum);
    if (group.rank() == 0) *total += static_cast<double>(weight) * sum;
  }
};

/// partial_sums[i] = the sum of squares of chunks [i, i + 1) * chunks_per_item.
template <int ChunkSize>
struct SumSquares {
  static constexpr int chunks_per_item = 64;
  static constexpr int width = ChunkSize;

  Rows<const float> chunks;
  float* partial_sums;

  [[nodiscard]] int get_item_count() const {
    return static_cast<int>(ceil_div(chunks.rows, chunks_per_item));
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    const Index first = Index{item} * chunks_per_item;
    const Index end = min(first + chunks_per_item, chunks.rows);
    const float sum = group.sum_columns(ColumnCount<ChunkSize>{}, [&](auto columns) {
      auto acc = columns.zero();
      for (Index i = first; i < end; ++i) {
        acc = fma(columns.load(chunks[i]), columns.load(chunks[i]), acc);
      }
      return acc;
    });
    if (group.rank() == 0) partial_sums[item] = sum;
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
