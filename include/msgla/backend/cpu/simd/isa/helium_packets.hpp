// The part of Eigen's packet interface that Simd uses, for Helium: Arm's M-profile Vector
// Extension.
//
// It uses assembly, as GCC 12 splits conversions and divisions into lanes through the stack, and
// never gives an instruction a scalar operand. A volatile statement also keeps the scheduler from
// hoisting loads, which would spill the eight registers.
#pragma once

#include <cmath>

#include "msgla/backend/cpu/simd/isa/generic_packets.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu::packets {

template <class Packet>
MSGLA_INLINE Packet pset1(float value) {
  Packet result;
  asm("vdup.32 %q0, %1" : "=w"(result) : "r"(value));
  return result;
}

/// A packet's alignment is 8, but its loads and stores need only that of a float.
using UnalignedPacket [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;

template <class Packet>
MSGLA_INLINE Packet ploadu(const float* source) {
  Packet result;
  asm("vldrw.u32 %q0, %1" : "=w"(result) : "m"(*reinterpret_cast<const UnalignedPacket*>(source)));
  return result;
}

MSGLA_INLINE void pstoreu(float* destination, Packet4f a) {
  *reinterpret_cast<UnalignedPacket*>(destination) = a;
}

MSGLA_INLINE Packet4f pmadd(Packet4f a, Packet4f b, Packet4f c) {
  asm volatile("vfma.f32 %q0, %q1, %q2" : "+w"(c) : "w"(a), "w"(b));
  return c;
}

// These take one operand from a general register, with no broadcast.

MSGLA_INLINE Packet4f padd(Packet4f a, float b) {
  Packet4f result;
  asm("vadd.f32 %q0, %q1, %2" : "=w"(result) : "w"(a), "r"(b));
  return result;
}

MSGLA_INLINE Packet4f pmul(Packet4f a, float b) {
  Packet4f result;
  asm volatile("vmul.f32 %q0, %q1, %2" : "=w"(result) : "w"(a), "r"(b));
  return result;
}

MSGLA_INLINE Packet4f pmadd(Packet4f a, float b, Packet4f c) {
  asm volatile("vfma.f32 %q0, %q1, %2" : "+w"(c) : "w"(a), "r"(b));
  return c;
}

MSGLA_INLINE Packet4f pmadd(Packet4f a, Packet4f b, float c) {
  asm volatile("vfmas.f32 %q0, %q1, %2" : "+w"(a) : "w"(b), "r"(c));
  return a;
}

MSGLA_INLINE Packet4f pabs(Packet4f a) {
  Packet4f result;
  asm("vabs.f32 %q0, %q1" : "=w"(result) : "w"(a));
  return result;
}

MSGLA_INLINE Packet4f print(Packet4f a) {
  asm("vrintn.f32 %q0, %q0" : "+w"(a));
  return a;
}

MSGLA_INLINE Packet4f convert_to_floats(Packet4i a) {
  Packet4f result;
  asm("vcvt.f32.s32 %q0, %q1" : "=w"(result) : "w"(a));
  return result;
}

/// `a >= b ? then : otherwise`, lane by lane.
MSGLA_INLINE Packet4f select_if_at_least(Packet4f a, Packet4f b, Packet4f then,
                                         Packet4f otherwise) {
#ifdef __clang__  // it cannot name the predicate register, and compiles this well
  return a >= b ? then : otherwise;
#else
  Packet4f result;
  asm("vcmp.f32 ge, %q1, %q2\n vpsel %q0, %q3, %q4"
      : "=w"(result)
      : "w"(a), "w"(b), "w"(then), "w"(otherwise)
      : "p0");
  return result;
#endif
}

// These return a NaN in `a`, which vminnm and vmaxnm would drop.
MSGLA_INLINE Packet4f pmin(Packet4f a, Packet4f b) { return select_if_at_least(a, b, b, a); }
MSGLA_INLINE Packet4f pmax(Packet4f a, Packet4f b) { return select_if_at_least(b, a, b, a); }

// Helium lacks the rest, so they use the scalar unit. Its s0 to s7 are the lanes of q0 and q1.

MSGLA_INLINE Packet4f pdiv(Packet4f a, Packet4f b) {
  register Packet4f quotient asm("q0") = a;
  register Packet4f divisor asm("q1") = b;
  asm("vdiv.f32 s0, s0, s4\n vdiv.f32 s1, s1, s5\n vdiv.f32 s2, s2, s6\n vdiv.f32 s3, s3, s7"
      : "+w"(quotient)
      : "w"(divisor));
  return quotient;
}

MSGLA_INLINE float predux(Packet4f a) {
  register Packet4f lanes asm("q0") = a;
  float sum = 0;
  asm("vadd.f32 s0, s0, s1\n vadd.f32 s2, s2, s3\n vadd.f32 %1, s0, s2" : "+w"(lanes), "=t"(sum));
  return sum;
}

MSGLA_INLINE Packet4f psqrt(Packet4f a) {
  return Packet4f{std::sqrt(a[0]), std::sqrt(a[1]), std::sqrt(a[2]), std::sqrt(a[3])};
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu::packets
