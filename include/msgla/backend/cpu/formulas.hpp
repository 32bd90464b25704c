// Overloads of ops/formulas.hpp for the CPU's vectors. In a small model, their instruction counts
// and their dependency chains are much of a step.
#pragma once

#include <numbers>

#include "msgla/backend/cpu/simd/vector.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// addend + exp(factor * x), for |factor * x| <= max_exp_argument. The exponential's relative error
/// is about 2e-7 * (1 + |factor * x|) at most, and it is 0 at the lower limit.
template <int Lanes>
MSGLA_INLINE Simd<Lanes> add_exp(float addend, float factor, Simd<Lanes> x) {
  using V = Simd<Lanes>;
  const float log2_factor = factor * std::numbers::log2e_v<float>;
  const auto [negative_n, power_of_two] = V::round_exponent(x, log2_factor);
  const V r = fma(x, log2_factor, negative_n);
  const V r2 = r * r;  // the polynomial is minimax for 2^r on |r| <= 1/2
  const V high =
      fma(fma(r, 0.00132647273F, 0.00967151299F), r2, fma(r, 0.0555073358F, 0.240222424F));
  // NOLINTNEXTLINE(modernize-use-std-numbers): a fitted coefficient
  return fma(fma(high, r2, fma(r, 0.693147004F, 1.0F)), power_of_two, addend);
}

template <int Lanes>
MSGLA_INLINE Simd<Lanes> silu(Simd<Lanes> x) {
  const Simd<Lanes> bounded = max(x, -max_exp_argument);
  return bounded / add_exp(1, -1, min(bounded, max_exp_argument));
}

/// sigmoid(x)^(1/16) = min(exp(x / 16), 1) * (1 + t)^(-1/16), where t = exp(-|x|) is in [0, 1].
/// That takes one exponential, in place of two and a logarithm.
template <int Lanes>
MSGLA_INLINE Simd<Lanes> compute_decay(Simd<Lanes> logit, float clamp_min) {
  using V = Simd<Lanes>;
  const V root = add_exp(0, -1.0F / 16, min(abs(logit), 16 * max_exp_argument));
  // A smaller t does not change the result, and an underflow costs x86 a pipeline flush.
  V t = max(root, 0.25F);
  MSGLA_UNROLL
  for (int i = 0; i < 4; ++i) t = t * t;
  // Minimax for ((1 + t)^(-1/16) - 1) / t, so a decay near 1 keeps its distance from 1.
  const V t2 = t * t;
  const V high = fma(t2, -0.00103682675F, fma(t, 0.00480291015F, -0.0106282411F));
  const V middle = fma(high, t2, fma(t, 0.0164481904F, -0.0226776637F));
  const V polynomial = fma(middle, t2, fma(t, 0.033194758F, -0.0624999218F));
  const V factor = select_if_at_least(logit, 0.0F, 1.0F, root);
  const V decay = fma(polynomial, t * factor, factor);
  return clamp_min > -max_exp_argument ? max(decay, exp(V(clamp_min))) : decay;
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
