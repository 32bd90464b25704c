// The method's elementwise formulas, on any backend's vector type.
#pragma once

#include "msgla/core/portability.hpp"
#include "msgla/core/spec.hpp"

namespace msgla::inline MSGLA_ABI::detail {

template <class V>
MSGLA_HOST_DEVICE MSGLA_INLINE V sigmoid(V x) {
  return 1.0F / (1.0F + exp(0.0F - x));
}

template <class V>
MSGLA_HOST_DEVICE MSGLA_INLINE V silu(V x) {
  return x * sigmoid(x);
}

template <Activation A, class V>
MSGLA_HOST_DEVICE MSGLA_INLINE V activate(V x) {
  if constexpr (A == Activation::relu) {
    return max(x, 0.0F);
  } else if constexpr (A == Activation::silu) {
    return silu(x);
  } else if constexpr (A == Activation::sigmoid) {
    return sigmoid(x);
  } else {
    return x;
  }
}

/// The derivative of activate<A> at x.
template <Activation A, class V>
MSGLA_HOST_DEVICE MSGLA_INLINE V compute_activation_derivative(V x) {
  if constexpr (A == Activation::relu) {
    return 1.0F - step(x, 0.0F);
  } else if constexpr (A == Activation::silu) {
    const V s = sigmoid(x);
    return s * fma(x, 1.0F - s, 1.0F);
  } else if constexpr (A == Activation::sigmoid) {
    return sigmoid(x) * sigmoid(0.0F - x);
  } else {
    return 1.0F;
  }
}

/// max(logsigmoid(logit) / 16, clamp_min), with no overflow at either end.
template <class V>
MSGLA_HOST_DEVICE MSGLA_INLINE V compute_log_gate(V logit, float clamp_min) {
  const V log_sigmoid = min(logit, 0.0F) - log1p(exp(min(logit, 0.0F - logit)));
  return max(log_sigmoid * (1.0F / 16), clamp_min);
}

template <class V>
MSGLA_HOST_DEVICE MSGLA_INLINE V compute_decay(V logit, float clamp_min) {
  return exp(compute_log_gate(logit, clamp_min));
}

/// d log(decay) / d logit, from decay^16 = sigmoid(logit). It is 0 where the log-gate is clamped.
template <class V>
MSGLA_HOST_DEVICE MSGLA_INLINE V compute_log_decay_derivative(V decay, float clamp_min) {
  V power = decay;
  MSGLA_UNROLL
  for (int i = 0; i < 4; ++i) power = power * power;
  const V is_clamped = step(decay, exp(V(clamp_min)));
  return (1.0F - power) * (1.0F - is_clamped) * (1.0F / 16);
}

}  // namespace msgla::inline MSGLA_ABI::detail
