// An op that materializes the log-gates, which a forward pass never stores. It runs on request.
#pragma once

#include "msgla/ops/gla.hpp"
#include "msgla/ops/plan.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Writes the log-gates of the row that each token completes; 0 if it completes none.
template <class T, int DK>
struct WriteLogGates {
  static constexpr int width = DK;

  const TokenMapEntry* token_map;
  LowRankGate<T> gate;
  Rows<float> out;  // [tokens, heads * DK]

  [[nodiscard]] int get_item_count() const { return static_cast<int>(out.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int token) const {
    const int row = token_map[token].completed_row;
    for (int column = 0; column < out.cols; column += DK) {
      group.for_each_column(ColumnCount<DK>{}, [&](auto columns) {
        columns.store(out[token] + column,
                      row == no_row ? columns.zero() : gate.load_log_gate(columns, row, column));
      });
    }
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
