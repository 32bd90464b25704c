// The hardware abstraction of the examples. Each example defines `board::run` in place of `main`.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <string_view>

namespace board {

/// Returns whether the program succeeded.
bool run();

void write(std::string_view text);

/// Wraps around, so only differences are meaningful.
std::uint32_t get_time_ns();

void write(std::integral auto number) {
  std::array<char, 24> digits{};
  write({digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr});
}

/// Writes strings and integers as one line.
void print(const auto&... parts) { (write(parts), ..., write("\n")); }

}  // namespace board
