// The embedding lookup of a language model.
#pragma once

#include <cstring>

#include "msgla/core/token.hpp"
#include "msgla/core/views.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Embedding lookup. A device cannot report an out-of-range token, so that token's row is NaN.
template <class T, int D, class Matrix>
struct Embed {
  static constexpr int width = D;

  const Token* tokens;
  Matrix table;  // [vocab, D]
  Rows<T> out;

  [[nodiscard]] int get_item_count() const { return static_cast<int>(out.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int row) const {
    const Token token = tokens[row];
    const bool is_in_range = token >= 0 && token < table.rows;
    for (int c = group.rank(); c < D; c += group.size()) {
      if (is_in_range) {
        out[row][c] = table.at(token, c);
      } else {
        memset(static_cast<void*>(&out[row][c]), 0xFF, sizeof(T));  // a NaN in every format
      }
    }
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
