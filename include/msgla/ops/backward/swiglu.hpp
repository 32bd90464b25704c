// The gradient of SwiGLU: out = silu(gate) * up.
#pragma once

#include "msgla/core/views.hpp"
#include "msgla/ops/formulas.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

template <class V>
struct SwigluGradients {
  V gate;
  V up;
};

template <class V>
MSGLA_HOST_DEVICE MSGLA_INLINE SwigluGradients<V> compute_swiglu_gradients(V gate, V up, V d_out) {
  return {d_out * up * compute_activation_derivative<Activation::silu>(gate), d_out * silu(gate)};
}

/// Overwrites `gate` and `up` with their gradients.
template <class T, int Width>
struct SwigluBackward {
  static constexpr int width = 3 * Width;

  Rows<T> gate;
  Rows<T> up;
  Rows<const T> d_out;

  [[nodiscard]] int get_item_count() const { return static_cast<int>(gate.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int row) const {
    group.for_each_column(ColumnCount<Width>{}, [&](auto columns) {
      const auto gradients = compute_swiglu_gradients(
          columns.load(gate[row]), columns.load(up[row]), columns.load(d_out[row]));
      columns.store(gate[row], gradients.gate);
      columns.store(up[row], gradients.up);
    });
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
