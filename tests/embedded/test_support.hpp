// What the tests on a board share.
#pragma once

#include <array>
#include <board.hpp>
#include <cstddef>

/// Every aligned word of these bytes is a small number as a float, as a bf16 scale, and as codes.
/// The bytes that would be a matrix's first input scale are 0, as in one without outlier channels.
template <std::size_t Size>
alignas(64) inline constexpr auto patterned_bytes = [] {
  std::array<std::byte, Size> bytes{};
  std::byte* data = bytes.data();
  for (std::size_t i = 0; i < Size; ++i) {
    data[i] = static_cast<std::byte>(i % 2 == 0 ? i * i / 7 : 0x3b + i / 2 % 3 / 2 * 0x80);
    if (i % 64 == 0 || i % 64 == 2) data[i] = std::byte{0};
  }
  return bytes;
}();

inline bool check(bool condition, const auto&... description) {
  board::print(condition ? "ok: " : "FAILED: ", description...);
  return condition;
}
