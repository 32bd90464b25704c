// The primitives of isa.hpp for AVX2, with or without AVX-VNNI.
#pragma once

#include <immintrin.h>

#include <bit>
#include <string_view>

#include "msgla/backend/cpu/simd/words.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

MSGLA_INLINE __m256i to_native(Words words) { return std::bit_cast<__m256i>(words); }

MSGLA_INLINE Words lookup_bytes(const ByteTable& table, Words codes) {
  const __m256i tables = _mm256_broadcastsi128_si256(std::bit_cast<__m128i>(table));
  return std::bit_cast<Words>(_mm256_shuffle_epi8(tables, to_native(codes & 0x0f0f0f0fU)));
}

#ifdef __AVXVNNI__
inline constexpr std::string_view instruction_set = "AVX2 VNNI";
inline constexpr int weight_bias = 128;

MSGLA_INLINE Words dot(Words acc, Words w, Words x) {
  return std::bit_cast<Words>(_mm256_dpbusd_avx_epi32(to_native(acc), to_native(w), to_native(x)));
}
#else
#define MSGLA_HAS_SATURATING_DOT
inline constexpr std::string_view instruction_set = "AVX2";
inline constexpr int weight_bias = 128;
#endif

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
