// The checksum of the stored formats.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "msgla/core/abi.hpp"

namespace msgla::inline MSGLA_ABI::detail {

using Checksum = std::array<std::uint64_t, 2>;

/// A Fletcher checksum over the complete words of `data`. It runs at memory bandwidth, and detects
/// reordered words.
template <std::unsigned_integral Word>
Checksum compute_checksum(std::span<const std::byte> data) {
  std::uint64_t sum = 0;
  std::uint64_t sum_of_sums = 0;
  for (std::size_t i = 0; i + sizeof(Word) <= data.size(); i += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, &data[i], sizeof word);
    sum += word;
    sum_of_sums += sum;
  }
  return {sum, sum_of_sums};
}

}  // namespace msgla::inline MSGLA_ABI::detail
