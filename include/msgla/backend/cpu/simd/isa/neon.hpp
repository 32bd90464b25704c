// The primitives of isa.hpp for 64-bit Arm, with or without its dot product extension.
#pragma once

#include <arm_neon.h>

#include <bit>
#include <string_view>

#include "msgla/backend/cpu/simd/words.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

inline constexpr int weight_bias = 0;

MSGLA_INLINE int8x16_t to_native(Words words) { return std::bit_cast<int8x16_t>(words); }

MSGLA_INLINE Words lookup_bytes(const ByteTable& table, Words codes) {
  return std::bit_cast<Words>(
      vqtbl1q_u8(vld1q_u8(table.data()), std::bit_cast<uint8x16_t>(codes & 0x0f0f0f0fU)));
}

#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
#define MSGLA_HAS_BF16_DOT

MSGLA_INLINE Floats dot_bf16(Floats acc, Words w, Words x) {
  return Floats::from_bits(vbfdotq_f32(std::bit_cast<float32x4_t>(acc),
                                       std::bit_cast<bfloat16x8_t>(w),
                                       std::bit_cast<bfloat16x8_t>(x)));
}
#endif

#ifdef __ARM_FEATURE_DOTPROD
inline constexpr std::string_view instruction_set = "NEON dotprod";

MSGLA_INLINE Words dot(Words acc, Words w, Words x) {
  return std::bit_cast<Words>(vdotq_s32(std::bit_cast<int32x4_t>(acc), to_native(w), to_native(x)));
}
#else
inline constexpr std::string_view instruction_set = "NEON";

MSGLA_INLINE Words dot(Words acc, Words w, Words x) {
  const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(to_native(w)), vget_low_s8(to_native(x))),
                                     vmull_high_s8(to_native(w), to_native(x)));
  return std::bit_cast<Words>(vpadalq_s16(std::bit_cast<int32x4_t>(acc), pairs));
}
#endif

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
