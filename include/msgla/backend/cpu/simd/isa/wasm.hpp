// The primitives of isa.hpp for WebAssembly's SIMD128.
#pragma once

#include <wasm_simd128.h>

#include <bit>
#include <string_view>

#include "msgla/backend/cpu/simd/words.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

inline constexpr std::string_view instruction_set = "SIMD128";
inline constexpr int weight_bias = 0;

MSGLA_INLINE v128_t to_native(Words words) { return std::bit_cast<v128_t>(words); }

MSGLA_INLINE Words lookup_bytes(const ByteTable& table, Words codes) {
  return std::bit_cast<Words>(
      wasm_i8x16_swizzle(wasm_v128_load(table.data()), to_native(codes & 0x0f0f0f0fU)));
}

/// The even bytes, and the odd ones, are widened to int16, which has a dot product of pairs.
MSGLA_INLINE Words dot(Words acc, Words w, Words x) {
  const auto dot_odd_bytes = [](Words a, Words b) {
    return std::bit_cast<Words>(
        wasm_i32x4_dot_i16x8(wasm_i16x8_shr(to_native(a), 8), wasm_i16x8_shr(to_native(b), 8)));
  };
  return acc + dot_odd_bytes(w << 8U, x << 8U) + dot_odd_bytes(w, x);
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
