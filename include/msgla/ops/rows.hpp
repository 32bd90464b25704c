// Row-wise ops that copy, gather or scatter rows.
#pragma once

#include "msgla/core/views.hpp"
#include "msgla/ops/plan.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Masked rows become 0.
template <class T, int D, class Source = T>
struct CopyRows {
  static constexpr int width = D;

  Rows<const Source> source;
  Rows<T> destination;
  Mask mask{};

  [[nodiscard]] int get_item_count() const { return static_cast<int>(source.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int row) const {
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      columns.store(destination[row], mask[row] ? columns.load(source[row]) : columns.zero());
    });
  }
};

/// Gathers the last unmasked row of each sequence slice. A slice with none gives 0 if its sequence
/// starts in this micro-batch, and otherwise keeps the result of an earlier one.
template <class T, int D>
struct GatherLastRows {
  static constexpr int width = D;

  const Segment* segments;
  Mask mask;
  bool starts_sequence;
  Rows<const T> source;  // [tokens, D]
  Rows<T> destination;   // [sequences, D]

  [[nodiscard]] int get_item_count() const { return static_cast<int>(destination.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int index) const {
    const SequenceSlice sequence = segments[index].sequence;
    const int token = find_last_unmasked(group, sequence, mask);
    const bool has_token = token >= sequence.first_token;
    if (!has_token && !starts_sequence) return;
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      columns.store(destination[index], has_token ? columns.load(source[token]) : columns.zero());
    });
  }
};

/// The inverse of GatherLastRows. It skips a slice with no unmasked row.
template <class T, int D>
struct ScatterLastRows {
  static constexpr int width = D;

  const Segment* segments;
  Mask mask;
  Rows<const T> source;  // [sequences, D]
  Rows<T> destination;   // [tokens, D]

  [[nodiscard]] int get_item_count() const { return static_cast<int>(source.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int index) const {
    const SequenceSlice sequence = segments[index].sequence;
    const int token = find_last_unmasked(group, sequence, mask);
    if (token < sequence.first_token) return;
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      columns.store(destination[token], columns.load(source[index]));
    });
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
