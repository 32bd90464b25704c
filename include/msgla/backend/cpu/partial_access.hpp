// Loads and stores the first floats of a register, in pieces of 16, 8 and 4 bytes. A masked store
// does not forward to a load, and so stalls the next access to a short row.
#pragma once

#include <bit>
#include <cstring>

#include "msgla/core/portability.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

using Float4 [[gnu::vector_size(16)]] = float;

/// A `Register` of 4 or 8 floats: the first `Count` of `source`, then zeros.
template <int Count, class Register>
MSGLA_INLINE Register load_partial(const float* source) {
  if constexpr (Count > 4) {
    return __builtin_shufflevector(load_partial<4, Float4>(source),
                                   load_partial<Count - 4, Float4>(source + 4), 0, 1, 2, 3, 4, 5, 6,
                                   7);
  } else {
    Float4 values{};
    if constexpr (Count == 4) {
      std::memcpy(&values, source, sizeof values);
    } else if constexpr (Count >= 2) {
      // Compilers would merge a shorter copy into the vector through the stack.
      using Pairs [[gnu::vector_size(16)]] = double;
      double pair = 0;
      std::memcpy(&pair, source, sizeof pair);
      values = std::bit_cast<Float4>(Pairs{pair, 0});
    }
    if constexpr (Count % 2 == 1) values[Count - 1] = source[Count - 1];
    return values;
  }
}

template <int Count, class Register>
MSGLA_INLINE void store_partial(float* destination, Register values) {
  if constexpr (Count > 4) {
    store_partial<4, Float4>(destination, __builtin_shufflevector(values, values, 0, 1, 2, 3));
    store_partial<Count - 4, Float4>(destination + 4,
                                     __builtin_shufflevector(values, values, 4, 5, 6, 7));
  } else {
    if constexpr (Count >= 2) std::memcpy(destination, &values, sizeof(float) * (Count & ~1));
    if constexpr (Count % 2 == 1) destination[Count - 1] = values[Count - 1];
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
