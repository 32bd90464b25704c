// The gradients of gated linear attention. Per head, from the last row to the first:
//
//   dS += scale q^T do     dq = scale do S_i^T     dk = v dS^T     dv = k dS
//   dS = Diag(a) dS        d log-gate = rowsum(dS * S_{i-1})
#pragma once

#include "msgla/ops/gla.hpp"

namespace msgla::inline MSGLA_ABI::detail {

template <class T>
struct GlaGradients {
  Rows<const T> d_out;
  PerState<float> d_state;  // in: of the final state; out: of the initial state
  Rows<T> dq, dk, dv;
  Rows<T> d_gate;  // of the log-gates, or of the logits under a LowRankGate
};

}  // namespace msgla::inline MSGLA_ABI::detail
