// A decaying state passes through denormal numbers, on which many CPUs are far slower.
#pragma once

#include <cstdint>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

#include "msgla/core/abi.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// Treats denormals as zero on this thread for its lifetime, then restores the caller's mode.
class FlushDenormals {
 public:
  FlushDenormals() : saved_mode_(get_mode()) { set_mode(saved_mode_ | flush_bits); }
  ~FlushDenormals() { set_mode(saved_mode_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#ifdef __SSE2__
  using Mode = unsigned;
  static constexpr Mode flush_bits = 0x8040;  // MXCSR: flush to zero, denormals are zero
  static Mode get_mode() { return _mm_getcsr(); }
  static void set_mode(Mode bits) { _mm_setcsr(bits); }
#elif defined(__aarch64__)
  using Mode = std::uint64_t;
  static constexpr Mode flush_bits = Mode{1} << 24U;  // FPCR.FZ
  static Mode get_mode() {
    Mode bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_mode(Mode bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#elif defined(__arm__) && defined(__ARM_FP)
  using Mode = std::uint32_t;
  static constexpr Mode flush_bits = Mode{1} << 24U;  // FPSCR.FZ
  static Mode get_mode() {
    Mode bits = 0;
    asm volatile("vmrs %0, fpscr" : "=r"(bits));
    return bits;
  }
  static void set_mode(Mode bits) {
#ifdef __clang__
    __builtin_arm_set_fpscr(bits);
#else
    asm volatile("vmsr fpscr, %0" : : "r"(bits) : "memory", "vfpcc");
#endif
  }
#else
  using Mode = unsigned;
  static constexpr Mode flush_bits = 0;
  static Mode get_mode() { return 0; }
  static void set_mode(Mode /*bits*/) {}
#endif

  Mode saved_mode_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
