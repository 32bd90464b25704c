// Vectors of 32-bit words, as wide as those of floats: what packed weights are read as.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "msgla/backend/cpu/simd/vector.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

static_assert(std::endian::native == std::endian::little,
              "msgla: packed weights need a little-endian machine");

using Word = std::uint32_t;
using Words [[gnu::vector_size(sizeof(Word) * native_lane_count)]] = Word;
using Floats = Simd<native_lane_count>;

/// The byte that each 4-bit code decodes to.
using ByteTable = std::array<std::uint8_t, 16>;

MSGLA_INLINE Words load_words(const Word* source) {
#ifdef MSGLA_HAS_HELIUM
  return std::bit_cast<Words>(Floats::load(reinterpret_cast<const float*>(source)));
#else
  Words words;
  std::memcpy(&words, source, sizeof words);
  return words;
#endif
}

/// Without SIMD, `load_words` would pass a float through a general register.
MSGLA_INLINE Floats load_floats(const Word* source) {
  using AliasingFloat [[gnu::may_alias]] = float;
  if constexpr (native_lane_count == 1) {
    return float{*reinterpret_cast<const AliasingFloat*>(source)};
  } else {
    return Floats::from_bits(load_words(source));
  }
}

/// Broadcasts four bytes to every word.
MSGLA_INLINE Words broadcast_word(const void* source) {
  Word word = 0;
  std::memcpy(&word, source, sizeof word);
  return Words{} + word;
}

/// The bits of the nearest bf16 number; ties go to the even one. Under -ffast-math, Clang
/// assumes that a float passed by value is not NaN.
constexpr Word to_bf16(const float& value) {
  const auto bits = std::bit_cast<Word>(value);
  const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return (is_nan ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U;
}

/// A word holds two bf16 numbers, the first in its low half. Gives the bits of one as a float.
/// GCC would keep a needless mask after the shift, and then run out of AVX2's registers.
template <class W>
MSGLA_INLINE W unpack_bf16(W words, int half) {
  return half == 0 ? words << 16U : words & 0xffff0000U;
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
