// Row-wise ops: the parts of the method that work row by row, written once for every backend.
//
// An op is a struct of arguments with get_item_count() independent items. A backend runs each item
// on a thread group (a CPU thread, a warp or a CTA) as `op(group, item)`. A group has:
//
//   for_each_column(ColumnCount<W>{}, f)  calls f(columns) for vectors that cover W columns;
//                                         columns.load(row) and columns.store(row, v) use fp32
//   sum_columns, max_columns              the same, reducing f(columns) over all columns
//   sum_thread_columns                    this thread's partial sum, for all_reduce_sum
//   rank(), size()                        for scalar loops that its threads divide
//   all_reduce_sum(x), all_reduce_max(x), inclusive_scan(x, total), sync()
//
// `run_in_order(plan, ops...)` lets a backend fuse the ops if each sequence has one token. Item i
// of such ops must then belong to sequence i % sequence_count, and not depend on other sequences.
#pragma once

#include <concepts>
#include <type_traits>

#include "msgla/core/portability.hpp"

namespace msgla::inline MSGLA_ABI::detail {

template <int Width>
struct ColumnCount {};

template <class Op>
concept RowwiseOp = std::is_trivially_copyable_v<Op> && requires(const Op& op) {
  { op.get_item_count() } -> std::same_as<int>;
  { Op::width } -> std::convertible_to<int>;  // approximate values accessed per item
};

/// An op with `run_items<Count>(group, first_item)`, whose items share some loads. It skips those
/// past the last.
template <class Op>
concept BatchedOp = RowwiseOp<Op> && Op::is_batched;

/// An op whose item is `rows_per_item` rows, which it keeps in registers. Its `width` is theirs.
template <class Op>
concept MultiRowOp = RowwiseOp<Op> && (Op::rows_per_item > 1);

/// Horizontal fusion of two independent ops.
template <RowwiseOp First, RowwiseOp Second>
struct FusedOps {
  static constexpr int width = First::width > Second::width ? First::width : Second::width;

  First first;
  Second second;
  int first_item_count = first.get_item_count();

  [[nodiscard]] int get_item_count() const { return first_item_count + second.get_item_count(); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    item < first_item_count ? first(group, item) : second(group, item - first_item_count);
  }
};

template <RowwiseOp First, RowwiseOp Second>
FusedOps<First, Second> fuse_ops(const First& first, const Second& second) {
  return {first, second};
}

/// Vertical fusion: each item of `Second` follows the same item of `First`, whose rows are still in
/// the cache. It may read only the columns that its own thread wrote.
template <RowwiseOp First, RowwiseOp Second>
struct ChainedOps {
  static constexpr int width = FusedOps<First, Second>::width;

  First first;
  Second second;

  [[nodiscard]] int get_item_count() const { return first.get_item_count(); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    first(group, item);
    second(group, item);
  }
};

template <RowwiseOp Op>
Op chain_ops(const Op& op) {
  return op;
}

template <RowwiseOp First, RowwiseOp Second>
ChainedOps<First, Second> chain_ops(const First& first, const Second& second) {
  return {first, second};
}

/// Whether a result overwrites its destination, or is added to it.
enum class WriteMode { assign, add };

}  // namespace msgla::inline MSGLA_ABI::detail
