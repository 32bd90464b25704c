// Gradients of the RMS norms and of gating. With n = x / rms(x), dx = (dn - n mean(dn n)) / rms(x).
//
// A weight's gradient is a sum over rows. An item of these ops is several rows, whose terms it sums
// in registers. The backend's accumulate_row_sum adds up the items.
#pragma once

#include "msgla/ops/norm.hpp"

namespace msgla::inline MSGLA_ABI::detail {

inline constexpr int norm_rows_per_item = 4;

/// Writes dx according to `write_mode`; 0 where masked. An item's term of the weight's gradient
/// overwrites its first row of dy.
template <class T, int D>
struct RmsNormBackward {
  static constexpr int rows_per_item = norm_rows_per_item;
  static constexpr int width = rows_per_item * D;

  RmsNorm<T, D> norm;
  Rows<T> dy;
  Rows<T> dx;
  WriteMode write_mode;

  [[nodiscard]] int get_item_count() const {
    return ceil_div(static_cast<int>(dy.rows), rows_per_item);
  }

  [[nodiscard]] Rows<const T> get_weight_terms() const {
    return {dy.data, get_item_count(), D, rows_per_item * dy.stride};
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    // Rows past the end repeat the last one, so that the loads need no branch.
    const int first = item * rows_per_item;
    const auto get_row = [&](int i) { return min(first + i, static_cast<int>(dy.rows) - 1); };
    float scale[rows_per_item];
    float mean[rows_per_item];
    MSGLA_UNROLL
    for (int i = 0; i < rows_per_item; ++i) {
      const T* x = norm.x[get_row(i)];
      scale[i] = group.sum_thread_columns(
          ColumnCount<D>{}, [&](auto columns) { return columns.load(x) * columns.load(x); });
      mean[i] = group.sum_thread_columns(ColumnCount<D>{}, [&](auto columns) {
        return columns.load(dy[get_row(i)]) * columns.load(norm.weight) * columns.load(x);
      });
    }
    MSGLA_UNROLL
    for (int i = 0; i < rows_per_item; ++i) {
      scale[i] = compute_inverse_rms<D>(group.all_reduce_sum(scale[i]), norm.eps);
      mean[i] = group.all_reduce_sum(mean[i]) * scale[i] / D;
    }
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      auto terms = columns.zero();
      decltype(terms) results[rows_per_item];
      MSGLA_UNROLL
      for (int i = 0; i < rows_per_item; ++i) {
        const int row = get_row(i);
        const auto n = columns.load(norm.x[row]) * scale[i];
        const auto d = columns.load(dy[row]);
        const auto addend = write_mode == WriteMode::add ? columns.load(dx[row]) : columns.zero();
        const bool is_active = row == first + i && norm.mask[row];
        results[i] = is_active ? fma(d * columns.load(norm.weight) - n * mean[i], scale[i], addend)
                               : columns.zero();
        terms = is_active ? fma(d, n, terms) : terms;
      }
      MSGLA_UNROLL
      for (int i = 0; i < rows_per_item; ++i) {
        if (get_row(i) == first + i) columns.store(dx[first + i], results[i]);
      }
      columns.store(dy[first], terms);
    });
  }
};

/// Overwrites `d` with the gradient of o.
template <class T, int DV, int N>
struct NormGateBackward {
  static constexpr int rows_per_item = norm_rows_per_item;
  static constexpr int width = rows_per_item * DV;

  struct Branch {
    Rows<T> d;             // [rows, heads * DV]
    Rows<T> d_gate;        // [rows, heads * DV]
    Rows<T> weight_terms;  // [rows / rows_per_item, heads * DV]
  };

  NormGate<T, DV, N> norm;
  PerBranch<Branch, N> branch;

  [[nodiscard]] int get_item_count() const { return norm.get_item_count(rows_per_item); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    const HeadIndex first = norm.find_head(item, rows_per_item);
    const NormGateBranch<T>& args = norm.branch[first.branch];
    const Branch& gradients = branch[first.branch];
    const int row_count = min(static_cast<int>(args.o.rows) - first.row, rows_per_item);
    // Rows past the end repeat the last one, so that the loads need no branch.
    const auto resolve = [&](const auto& rows, int i) {
      return rows[first.row + min(i, row_count - 1)] + first.column;
    };
    const bool has_gate = args.gate.data != nullptr;
    const auto load_gate = [&](auto columns, int i) {
      return columns.load(resolve(has_gate ? args.gate : args.o, i));
    };
    const auto load_d_weighted = [&](auto columns, int i) {
      const auto gate = silu(load_gate(columns, i));
      return columns.load(resolve(gradients.d, i)) * (has_gate ? gate : columns.zero() + 1.0F);
    };

    float scale[rows_per_item];
    float mean[rows_per_item];
    MSGLA_UNROLL
    for (int i = 0; i < rows_per_item; ++i) {
      const T* o = resolve(args.o, i);
      scale[i] = group.sum_thread_columns(
          ColumnCount<DV>{}, [&](auto columns) { return columns.load(o) * columns.load(o); });
      mean[i] = group.sum_thread_columns(ColumnCount<DV>{}, [&](auto columns) {
        return load_d_weighted(columns, i) * args.load_weights(columns) * columns.load(o);
      });
    }
    MSGLA_UNROLL
    for (int i = 0; i < rows_per_item; ++i) {
      scale[i] = compute_inverse_rms<DV>(group.all_reduce_sum(scale[i]), norm.eps);
      mean[i] = group.all_reduce_sum(mean[i]) * scale[i] / DV;
    }
    group.for_each_column(ColumnCount<DV>{}, [&](auto columns) {
      const auto weights = args.load_weights(columns);
      auto terms = columns.zero();
      MSGLA_UNROLL
      for (int i = 0; i < rows_per_item; ++i) {
        if (i >= row_count) break;
        const auto n = columns.load(resolve(args.o, i)) * scale[i];
        const auto d_weighted = load_d_weighted(columns, i);
        if (has_gate) {
          columns.store(resolve(gradients.d_gate, i),
                        columns.load(resolve(gradients.d, i)) * n * weights *
                            compute_activation_derivative<Activation::silu>(load_gate(columns, i)));
        }
        columns.store(resolve(gradients.d, i), (d_weighted * weights - n * mean[i]) * scale[i]);
        terms = fma(d_weighted, n, terms);
      }
      columns.store(gradients.weight_terms[first.row / rows_per_item] + first.column, terms);
    });
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
