// The primitives of isa.hpp for AVX-512, with or without VNNI.
#pragma once

#include <immintrin.h>

#include <bit>
#include <string_view>

#include "msgla/backend/cpu/simd/words.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

MSGLA_INLINE __m512i to_native(Words words) { return std::bit_cast<__m512i>(words); }

MSGLA_INLINE Words lookup_bytes(const ByteTable& table, Words codes) {
  const __m512i tables = _mm512_maskz_broadcast_i32x4(0xffff, std::bit_cast<__m128i>(table));
#ifdef __AVX512VBMI__
  return std::bit_cast<Words>(_mm512_maskz_permutexvar_epi8(~0ULL, to_native(codes), tables));
#else
  return std::bit_cast<Words>(_mm512_shuffle_epi8(tables, to_native(codes & 0x0f0f0f0fU)));
#endif
}

#ifdef __AVX512BF16__
#define MSGLA_HAS_BF16_DOT

MSGLA_INLINE Floats dot_bf16(Floats acc, Words w, Words x) {
  return Floats::from_bits(_mm512_dpbf16_ps(std::bit_cast<__m512>(acc), std::bit_cast<__m512bh>(w),
                                            std::bit_cast<__m512bh>(x)));
}
#endif

#ifdef __AVX512VNNI__
inline constexpr std::string_view instruction_set = "AVX-512 VNNI";
inline constexpr int weight_bias = 128;

MSGLA_INLINE Words dot(Words acc, Words w, Words x) {
  return std::bit_cast<Words>(_mm512_dpbusd_epi32(to_native(acc), to_native(w), to_native(x)));
}
#else
#define MSGLA_HAS_SATURATING_DOT
inline constexpr std::string_view instruction_set = "AVX-512";
inline constexpr int weight_bias = 128;
#endif

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
