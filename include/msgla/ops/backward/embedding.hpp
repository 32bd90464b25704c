// The gradient of the embedding table.
#pragma once

#include "msgla/ops/embedding.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Adds each row of dh to its token's row of d_table. `sorted_rows` is the row indices, sorted by
/// token. The first item of each token accumulates all its rows, so no atomics are needed.
template <class T, int D>
struct EmbedBackward {
  static constexpr int rows_per_item = 8;  // loaded together, as a frequent token has many
  static constexpr int width = rows_per_item * D;

  const Token* tokens;
  Rows<const int> sorted_rows;  // one row
  Rows<const T> dh;
  Rows<float> d_table;

  [[nodiscard]] int get_item_count() const { return static_cast<int>(sorted_rows.cols); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    const int* rows = sorted_rows.data;
    const Token token = tokens[rows[item]];
    if (item > 0 && tokens[rows[item - 1]] == token) return;
    int end = item + 1;
    for (int stride = 1 << 30; stride > 0; stride /= 2) {
      if (stride <= sorted_rows.cols - end && tokens[rows[end + stride - 1]] == token)
        end += stride;
    }
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      auto acc = columns.load(d_table[token]);
      int i = item;
      for (; i + rows_per_item <= end; i += rows_per_item) {
        MSGLA_UNROLL
        for (int j = 0; j < rows_per_item; ++j) acc = acc + columns.load(dh[rows[i + j]]);
      }
      for (; i < end; ++i) acc = acc + columns.load(dh[rows[i]]);
      columns.store(d_table[token], acc);
    });
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
