// board.hpp for the build host.
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "board.hpp"

void board::write(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

std::uint32_t board::get_time_ns() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds{1};
}

int main() { return board::run() ? EXIT_SUCCESS : EXIT_FAILURE; }
