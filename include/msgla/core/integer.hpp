// Integer helpers for sizes and indices, on the host and the device.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include "msgla/core/portability.hpp"

namespace msgla::inline MSGLA_ABI {

using Index = std::ptrdiff_t;

namespace detail {

/// A count or an index, which is not negative, for the standard library or as a number of bytes.
template <std::integral I>
MSGLA_HOST_DEVICE constexpr std::size_t to_size(I value) {
  return static_cast<std::size_t>(value);
}

template <std::integral I>
MSGLA_HOST_DEVICE constexpr I ceil_div(I count, std::type_identity_t<I> unit) {
  return (count + unit - 1) / unit;
}

template <std::integral I>
MSGLA_HOST_DEVICE constexpr I round_up(I count, std::type_identity_t<I> unit) {
  return ceil_div(count, unit) * unit;
}

// std::min and std::max are not callable on the device.
template <std::integral I>
MSGLA_HOST_DEVICE constexpr I min(I a, std::type_identity_t<I> b) {
  return a < b ? a : b;
}

template <std::integral I>
MSGLA_HOST_DEVICE constexpr I max(I a, std::type_identity_t<I> b) {
  return a < b ? b : a;
}

}  // namespace detail
}  // namespace msgla::inline MSGLA_ABI
