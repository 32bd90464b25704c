// The two representations of the attention's forget gates.
#pragma once

#include "msgla/core/spec.hpp"
#include "msgla/core/views.hpp"
#include "msgla/ops/formulas.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Explicit log-gates.
template <class T>
struct LogGate {
  Rows<const T> values;  // [rows, heads * DK]

  /// The gate's input, from which `to_decay` gives the decay.
  template <int AccumulatorCount = 1, class Accessor>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE auto load_input(Accessor columns, int row,
                                                               int column) const {
    return columns.load(values[row] + column);
  }

  template <class V>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE static V to_decay(V log_gate) {
    return exp(log_gate);
  }

  template <class Accessor>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE auto load_decay(Accessor columns, int row,
                                                               int column) const {
    return to_decay(load_input(columns, row, column));
  }

  /// d log-gate / d input, where the input is the log-gate here and the logit in LowRankGate.
  template <class V>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE static V compute_derivative(V /*decay*/) {
    return 1.0F;
  }
};

/// logits = latent up + bias, of rank `gate_rank`. Kernels compute them on use and never store
/// them.
template <class T>
struct LowRankGate {
  Rows<const T> latent;  // [rows, gate_rank]
  Rows<const float> up;  // [gate_rank, heads * DK]
  const float* bias;     // [heads * DK]
  float clamp_min;       // of the log-gates

  /// The logits, as `AccumulatorCount` interleaved partial sums, a power of two.
  template <int AccumulatorCount = 1, class Accessor>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE auto load_input(Accessor columns, int row,
                                                               int column) const {
    decltype(columns.load(bias)) sums[to_size(AccumulatorCount)]{columns.load(bias + column)};
    MSGLA_UNROLL
    for (int r = 0; r < gate_rank; ++r) {
      const auto weight = columns.load(up[r] + column);
      const auto factor = static_cast<float>(latent[row][r]);
      auto& sum = sums[r % AccumulatorCount];
      sum = r > 0 && r / AccumulatorCount == 0 ? weight * factor : fma(weight, factor, sum);
    }
    MSGLA_UNROLL
    for (int half = AccumulatorCount / 2; half > 0; half /= 2) {
      MSGLA_UNROLL
      for (int i = 0; i < half; ++i) sums[i] = sums[i] + sums[half + i];
    }
    return sums[0];
  }

  template <class Accessor>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE auto load_log_gate(Accessor columns, int row,
                                                                  int column) const {
    return compute_log_gate(load_input(columns, row, column), clamp_min);
  }

  template <class V>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE V to_decay(V logit) const {
    return compute_decay(logit, clamp_min);
  }

  template <class Accessor>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE auto load_decay(Accessor columns, int row,
                                                               int column) const {
    return to_decay(load_input(columns, row, column));
  }

  template <class V>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE V compute_derivative(V decay) const {
    return compute_log_decay_derivative(decay, clamp_min);
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
