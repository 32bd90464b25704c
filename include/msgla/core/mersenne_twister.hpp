// The numbers of std::mt19937_64, from code in the namespace MSGLA_ABI. Compilers vectorize the
// standard engine and do not inline it, so the linker would share one instruction set's copy.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "msgla/core/abi.hpp"

namespace msgla::inline MSGLA_ABI::detail {

class MersenneTwister {
 public:
  using result_type = std::uint64_t;

  explicit MersenneTwister(result_type seed) {
    for (std::size_t i = 0; i < size; ++i) {
      words_[i] = seed;
      seed = 6364136223846793005U * (seed ^ seed >> 62U) + i + 1;
    }
  }

  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return UINT64_MAX; }

  result_type operator()() {
    constexpr result_type low_bits = 0x7fffffff;
    const std::size_t next_index = (index_ + 1) % size;
    const result_type joined = (words_[index_] & ~low_bits) | (words_[next_index] & low_bits);
    result_type word =
        words_[(index_ + size / 2) % size] ^ joined >> 1U ^ (joined & 1U) * 0xb5026f5aa96619e9U;
    words_[index_] = word;
    index_ = next_index;
    word ^= word >> 29U & 0x5555555555555555U;
    word ^= word << 17U & 0x71d67fffeda60000U;
    word ^= word << 37U & 0xfff7eee000000000U;
    return word ^ word >> 43U;
  }

 private:
  static constexpr std::size_t size = 312;

  std::array<result_type, size> words_{};
  std::size_t index_ = 0;
};

}  // namespace msgla::inline MSGLA_ABI::detail
