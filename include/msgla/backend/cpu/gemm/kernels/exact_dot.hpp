// The accumulator of simd.hpp for an instruction set whose `dot` takes any levels.
#pragma once

#include "msgla/backend/cpu/simd/isa.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// Words that an Accumulator multiplies as four bytes each.
struct ByteDot {
  static constexpr int lanes = native_lane_count;
  Words words;

  MSGLA_INLINE friend ByteDot fma(ByteDot x, ByteDot w, ByteDot acc) {
    return {dot(acc.words, w.words, x.words)};
  }
};

/// What `ByteDot` requires of quantized inputs.
template <class Codes>
struct InputConstraints {};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
