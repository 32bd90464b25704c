// Times a sequence's steps by their phase. A branch runs only on the step that completes its
// pooling window, so the costs repeat with the scales' least common multiple, and the last phase
// runs every branch.
#pragma once

#include <algorithm>
#include <array>
#include <board.hpp>
#include <concepts>
#include <cstdint>
#include <msgla/core/config.hpp>
#include <numeric>

template <msgla::AnyConfig C>
class StepTimer {
 public:
  /// Each call must advance the sequence by one token, starting from a zero state.
  void measure(std::invocable auto step) {
    const std::uint32_t start = board::get_time_ns();
    step();
    Phase& phase = phases_[step_count_++ % period];
    phase.total_ns += board::get_time_ns() - start;
    ++phase.step_count;
  }

  void print() const {
    std::array<std::uint64_t, period> means{};
    std::ranges::transform(phases_, means.begin(), [](const Phase& phase) {
      return phase.total_ns / std::max(phase.step_count, 1);
    });
    const auto [best, worst] = std::ranges::minmax(means);
    const std::uint64_t mean = std::reduce(means.begin(), means.end()) / period;
    board::print("ns per step: mean ", mean, ", best phase ", best, ", worst phase ", worst);
  }

 private:
  static constexpr int period = std::accumulate(C::layer.scales.begin(), C::layer.scales.end(), 1,
                                                [](int a, int b) { return std::lcm(a, b); });

  struct Phase {
    std::uint64_t total_ns = 0;
    int step_count = 0;
  };

  std::array<Phase, period> phases_{};
  int step_count_ = 0;
};
