// The primitives of isa.hpp for any other vector registers.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

#include "msgla/backend/cpu/simd/words.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

inline constexpr int weight_bias = 0;

inline Words lookup_bytes(const ByteTable& table, Words codes) {
  auto bytes = std::bit_cast<std::array<std::uint8_t, sizeof(Words)>>(codes);
  for (std::uint8_t& byte : bytes) byte = table[byte & 0x0fU];
  return std::bit_cast<Words>(bytes);
}

inline constexpr std::string_view instruction_set = "portable";

/// The even bytes' products, and the odd ones', each fit in half a word.
MSGLA_INLINE Words dot(Words acc, Words w, Words x) {
  using Halves [[gnu::vector_size(sizeof(Words))]] = std::int16_t;
  using Signed [[gnu::vector_size(sizeof(Words))]] = std::int32_t;
  const auto extract_odd_bytes = [](Words bytes) { return std::bit_cast<Halves>(bytes) >> 8; };
  const auto extract_high_half = [](Words halves) { return std::bit_cast<Signed>(halves) >> 16; };
  const auto pairs = std::bit_cast<Words>(extract_odd_bytes(w << 8U) * extract_odd_bytes(x << 8U) +
                                          extract_odd_bytes(w) * extract_odd_bytes(x));
  return acc + std::bit_cast<Words>(extract_high_half(pairs << 16U) + extract_high_half(pairs));
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
