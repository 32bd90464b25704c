// Non-cryptographic 64-bit hashes. Saved states store their values, so they may not change.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "msgla/core/portability.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// The finalizer of SplitMix64: a bijection that looks random on consecutive inputs.
MSGLA_HOST_DEVICE constexpr std::uint64_t splitmix64(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31U);
}

/// Each of eight lanes takes every eighth 64-bit word, so that it runs at memory bandwidth.
inline std::uint64_t hash_bytes(std::span<const std::byte> bytes, std::uint64_t seed) {
  using Lanes = std::array<std::uint64_t, 8>;
  Lanes lanes{};
  const auto add_words = [&](const std::byte* first, std::size_t size) {
    Lanes words{};
    std::memcpy(words.data(), first, size);
    for (std::size_t i = 0; i < lanes.size(); ++i) {
      const std::uint64_t mixed = (lanes[i] ^ words[i]) * 0x9E3779B97F4A7C15ULL;
      lanes[i] = mixed ^ (mixed >> 32U);
    }
  };
  std::uint64_t hash = splitmix64(seed + bytes.size());
  for (; bytes.size() >= sizeof lanes; bytes = bytes.subspan(sizeof lanes)) {
    add_words(bytes.data(), sizeof lanes);
  }
  if (!bytes.empty()) add_words(bytes.data(), bytes.size());
  for (const std::uint64_t lane : lanes) hash = splitmix64(hash ^ lane);
  return hash;
}

inline std::uint64_t hash_text(std::string_view text, std::uint64_t seed = 0) {
  return hash_bytes(std::as_bytes(std::span<const char>(text)), seed);
}

}  // namespace msgla::inline MSGLA_ABI::detail
