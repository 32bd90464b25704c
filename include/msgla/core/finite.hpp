// Finiteness checks that also hold under -ffast-math, which folds std::isfinite to true.
#pragma once

#include <concepts>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "msgla/core/portability.hpp"

namespace msgla::inline MSGLA_ABI {
namespace detail {

template <std::floating_point F>
using FloatBits = std::conditional_t<sizeof(F) == 4, std::uint32_t, std::uint64_t>;

/// The exponent field of `F`, which is also the bit pattern of +infinity.
template <std::floating_point F>
inline constexpr FloatBits<F> exponent_mask =
    (~FloatBits<F>{0} >> std::numeric_limits<F>::digits) << (std::numeric_limits<F>::digits - 1);

/// The bits of |value|. They pass through a volatile, so that the optimizer cannot turn a test on
/// them back into a floating-point comparison.
template <std::floating_point F>
MSGLA_HOST_DEVICE FloatBits<F> get_magnitude_bits(const F& value) {
  FloatBits<F> bits = 0;
  memcpy(&bits, &value, sizeof bits);
  const volatile FloatBits<F> opaque_bits = bits;
  return opaque_bits & (~FloatBits<F>{0} >> 1U);
}

template <std::floating_point F>
MSGLA_HOST_DEVICE bool is_nan(const F& value) {
  return get_magnitude_bits(value) > exponent_mask<F>;
}

}  // namespace detail

/// Whether `value` is neither NaN nor infinite, whatever the compiler's floating-point flags.
template <std::floating_point F>
MSGLA_HOST_DEVICE bool is_finite(const F& value) {
  return detail::get_magnitude_bits(value) < detail::exponent_mask<F>;
}

}  // namespace msgla::inline MSGLA_ABI
