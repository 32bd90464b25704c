// The part of Eigen's packet interface that Simd uses, for WebAssembly's SIMD128.
#pragma once

#include <wasm_simd128.h>

#include <bit>

#include "msgla/backend/cpu/simd/isa/generic_packets.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu::packets {

MSGLA_INLINE v128_t to_native(Packet4f a) { return std::bit_cast<v128_t>(a); }
MSGLA_INLINE Packet4f to_packet(v128_t a) { return std::bit_cast<Packet4f>(a); }

template <class Packet>
MSGLA_INLINE Packet pset1(float value) {
  return Packet{value, value, value, value};
}

template <class Packet>
MSGLA_INLINE Packet ploadu(const float* source) {
  return to_packet(wasm_v128_load(source));
}

MSGLA_INLINE void pstoreu(float* destination, Packet4f a) {
  wasm_v128_store(destination, to_native(a));
}

/// SIMD128 has no fused multiply-add.
MSGLA_INLINE Packet4f pmadd(Packet4f a, Packet4f b, Packet4f c) { return a * b + c; }
MSGLA_INLINE Packet4f pdiv(Packet4f a, Packet4f b) { return a / b; }
MSGLA_INLINE Packet4f pabs(Packet4f a) { return to_packet(wasm_f32x4_abs(to_native(a))); }
MSGLA_INLINE Packet4f print(Packet4f a) { return to_packet(wasm_f32x4_nearest(to_native(a))); }
MSGLA_INLINE Packet4f psqrt(Packet4f a) { return to_packet(wasm_f32x4_sqrt(to_native(a))); }

// These return a NaN in `a`.
MSGLA_INLINE Packet4f pmin(Packet4f a, Packet4f b) {
  return to_packet(wasm_f32x4_pmin(to_native(a), to_native(b)));
}
MSGLA_INLINE Packet4f pmax(Packet4f a, Packet4f b) {
  return to_packet(wasm_f32x4_pmax(to_native(a), to_native(b)));
}

MSGLA_INLINE float predux(Packet4f a) { return (a[0] + a[2]) + (a[1] + a[3]); }

}  // namespace msgla::inline MSGLA_ABI::detail::cpu::packets
