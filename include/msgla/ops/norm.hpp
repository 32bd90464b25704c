// RMS norms and gating.
#pragma once

#include <cmath>

#include "msgla/core/views.hpp"
#include "msgla/ops/batch.hpp"
#include "msgla/ops/formulas.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// 1 / sqrt(mean(x^2) + eps), from the sum of D squares.
template <int D, class V>
MSGLA_HOST_DEVICE MSGLA_INLINE V compute_inverse_rms(V square_sum, float eps) {
  using std::sqrt;
  return 1.0F / sqrt(square_sum * (1.0F / D) + eps);
}

template <int D, class ThreadGroup, class T>
MSGLA_HOST_DEVICE MSGLA_INLINE float compute_inverse_rms(const ThreadGroup& group, const T* x,
                                                         float eps) {
  const float square_sum = group.sum_columns(
      ColumnCount<D>{}, [&](auto columns) { return columns.load(x) * columns.load(x); });
  return compute_inverse_rms<D>(square_sum, eps);
}

/// y = x / rms(x) * weight; 0 where masked.
template <class T, int D>
struct RmsNorm {
  static constexpr int width = D;

  Rows<const T> x;
  const float* weight;  // [D]
  float eps;
  Mask mask;
  Rows<T> y;

  [[nodiscard]] int get_item_count() const { return static_cast<int>(x.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int row) const {
    if (!mask[row]) {
      group.for_each_column(ColumnCount<D>{},
                            [&](auto columns) { columns.store(y[row], columns.zero()); });
      return;
    }
    const float scale = compute_inverse_rms<D>(group, x[row], eps);
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      columns.store(y[row], columns.load(x[row]) * scale * columns.load(weight));
    });
  }
};

template <class T>
struct NormGateBranch {
  int head_count;
  Rows<const T> o;      // [rows, heads * DV]
  Rows<const T> gate;   // [rows, heads * DV]; null for no gate
  const float* weight;  // [DV]; null for no weight
  Rows<T> out;          // may be o

  [[nodiscard]] MSGLA_HOST_DEVICE int get_item_count(int rows_per_item) const {
    return ceil_div(static_cast<int>(o.rows), rows_per_item) * head_count;
  }

  /// From o / rms(o) to the output. It calls `load_gate` only if there is a gate.
  template <class V, class LoadGate>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE V apply(V value, V weights,
                                                       LoadGate load_gate) const {
    return gate.data != nullptr ? value * weights * silu(load_gate()) : value * weights;
  }

  template <class Accessor>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE auto load_weights(Accessor columns) const {
    return weight != nullptr ? columns.load(weight) : columns.zero() + 1.0F;
  }
};

/// One head of one row.
struct HeadIndex {
  int branch;
  int row;
  int column;

  template <class T>
  [[nodiscard]] MSGLA_HOST_DEVICE T* resolve(const Rows<T>& rows) const {
    return rows[row] + column;
  }
};

/// Per head: out = o / rms(o) * weight * silu(gate).
template <class T, int DV, int N>
struct NormGate {
  static constexpr int width = DV;

  PerBranch<NormGateBranch<T>, N> branch;
  float eps;

  [[nodiscard]] int get_item_count(int rows_per_item = 1) const {
    int count = 0;
    for (const auto& args : branch) count += args.get_item_count(rows_per_item);
    return count;
  }

  /// Of the first of an item's rows.
  [[nodiscard]] MSGLA_HOST_DEVICE HeadIndex find_head(int item, int rows_per_item = 1) const {
    int b = 0;
    for (; b + 1 < N && item >= branch[b].get_item_count(rows_per_item); ++b) {
      item -= branch[b].get_item_count(rows_per_item);
    }
    return {b, item / branch[b].head_count * rows_per_item, item % branch[b].head_count * DV};
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    const HeadIndex head = find_head(item);
    run_head(group, branch[head.branch], head);
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE MSGLA_INLINE void run_head(const ThreadGroup& group,
                                               const NormGateBranch<T>& args,
                                               HeadIndex head) const {
    const T* o = head.resolve(args.o);
    const float scale = compute_inverse_rms<DV>(group, o, eps);
    group.for_each_column(ColumnCount<DV>{}, [&](auto columns) {
      const auto load_gate = [&] { return columns.load(head.resolve(args.gate)); };
      columns.store(head.resolve(args.out),
                    args.apply(columns.load(o) * scale, args.load_weights(columns), load_gate));
    });
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
