// Converts the 16-bit number formats of checkpoints to float. Both conversions are exact.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "msgla/core/abi.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

inline float bf16_to_float(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

/// Branch-free, so that loops vectorize. It computes with no subnormal float, which a caller's
/// flush-to-zero mode would lose.
inline float f16_to_float(std::uint16_t bits) {
  constexpr std::uint32_t rebias = (127 - 15) << 23;
  const std::int32_t magnitude = bits & 0x7fff;
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t if_subnormal = 0U - static_cast<std::uint32_t>(magnitude < 0x0400);
  const std::uint32_t if_not_finite = 0U - static_cast<std::uint32_t>(magnitude >= 0x7c00);

  const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const std::uint32_t normal =
      ((static_cast<std::uint32_t>(magnitude) << 13) + rebias) | (if_not_finite & 0x7f800000U);
  return std::bit_cast<float>(sign | (if_subnormal & subnormal) | (~if_subnormal & normal));
}

template <float (*Upcast)(std::uint16_t)>
void upcast_all(std::span<const std::uint16_t> in, std::span<float> out) {
  constexpr std::size_t vector_size = 16;  // at -O2, g++ vectorizes only loops of a known length
  std::size_t i = 0;
  for (; i + vector_size <= in.size(); i += vector_size) {
    for (std::size_t j = 0; j < vector_size; ++j) out[i + j] = Upcast(in[i + j]);
  }
  for (; i < in.size(); ++i) out[i] = Upcast(in[i]);
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
