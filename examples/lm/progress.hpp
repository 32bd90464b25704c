// A progress line on standard error.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <string>

#include "stopwatch.hpp"

namespace lm {

/// On a terminal each line replaces the last; a log gets one every ten seconds.
class Progress {
 public:
  explicit Progress(std::size_t total_count) : total_count_(total_count) {}

  /// Adds `count` completed items, and redraws the bar if that is due. Completion erases it.
  void advance(std::size_t count) {
    completed_count_ += count;
    if (completed_count_ == total_count_) {
      if (is_terminal_) show("");
    } else if (completed_count_ > 0 && is_update_due()) {
      constexpr std::size_t width = 30;
      const std::size_t filled_width = width * completed_count_ / total_count_;
      show('[' + std::string(filled_width, '#') + std::string(width - filled_width, ' ') + "] " +
           std::to_string(100 * completed_count_ / total_count_) + "%  " +
           format_time_left(completed_count_));
    }
  }

  [[nodiscard]] std::size_t get_completed_count() const { return completed_count_; }
  [[nodiscard]] const Stopwatch& get_stopwatch() const { return since_start_; }
  [[nodiscard]] bool is_update_due() const {
    return since_update_.get_seconds() >= (is_terminal_ ? 0.2 : 10);
  }

  /// Such as "0:02:05 left".
  [[nodiscard]] std::string format_time_left(std::size_t completed_count) const {
    const double seconds_per_item =
        since_start_.get_seconds() / static_cast<double>(completed_count);
    const auto seconds_left =
        static_cast<long>(seconds_per_item * static_cast<double>(total_count_ - completed_count));
    std::ostringstream text;
    text << seconds_left / 3600 << ':' << std::setfill('0') << std::setw(2)
         << seconds_left / 60 % 60 << ':' << std::setw(2) << seconds_left % 60 << " left";
    return text.str();
  }

  void show(const std::string& line, bool is_permanent = false) {
    since_update_ = {};
    std::cerr << (is_terminal_ ? "\33[K" : "") << line
              << (is_terminal_ && !is_permanent ? '\r' : '\n');
  }

 private:
  std::size_t total_count_;
  std::size_t completed_count_ = 0;
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  Stopwatch since_start_;
  Stopwatch since_update_;
};

}  // namespace lm
