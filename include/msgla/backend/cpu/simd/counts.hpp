// Loops over a count that is known either at compile time or at run time.
#pragma once

#include <concepts>

#include "msgla/backend/cpu/simd/vector.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// An int or a Constant.
template <class T>
concept Count = std::same_as<T, int> || std::same_as<T, Constant<T::value>>;

/// function(count), as a Constant if `count` is one.
template <Count C, std::default_initializable Function>
MSGLA_INLINE constexpr auto transform_count(C count, Function function) {
  if constexpr (std::same_as<C, int>) {
    return function(count);
  } else {
    return Constant<Function{}(C::value)>{};
  }
}

/// Calls visit(i) for i in [0, count). If `count` is a Constant, the loop is unrolled by `Unroll`.
template <int Unroll, Count C, class Visit>
MSGLA_INLINE void for_each_index(C count, Visit visit) {
  if constexpr (std::same_as<C, int> || (Unroll == 1 && !is_microcontroller)) {
    for (Index i = 0; i < count; ++i) visit(i);
  } else {
    constexpr int unrolled_count = C::value / Unroll * Unroll;
#pragma GCC unroll 1  // to limit the code size
    for (Index first = 0; first < unrolled_count; first += Unroll) {
      MSGLA_UNROLL
      for (int i = 0; i < Unroll; ++i) visit(first + i);
    }
    MSGLA_UNROLL
    for (Index i = unrolled_count; i < C::value; ++i) visit(i);
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
