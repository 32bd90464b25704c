// Measures the throughput that the commands report.
#pragma once

#include <chrono>
#include <cstddef>
#include <iomanip>
#include <sstream>
#include <string>

namespace lm {

class Stopwatch {
 public:
  /// Such as "812.5 tokens/s", for `token_count` tokens since construction.
  [[nodiscard]] std::string format_speed(std::size_t token_count) const {
    std::ostringstream text;
    text << std::fixed << std::setprecision(1) << static_cast<double>(token_count) / get_seconds()
         << " tokens/s";
    return text.str();
  }

  [[nodiscard]] double get_seconds() const {
    return std::chrono::duration<double>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

}  // namespace lm
