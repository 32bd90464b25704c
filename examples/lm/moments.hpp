// The running mean and variance of a sequence of numbers.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace lm {

class Moments {
 public:
  void add(double value) {
    ++count_;
    sum_ += value;
    square_sum_ += value * value;
  }

  Moments& operator+=(const Moments& other) {
    count_ += other.count_;
    sum_ += other.sum_;
    square_sum_ += other.square_sum_;
    return *this;
  }

  [[nodiscard]] std::size_t get_count() const { return count_; }

  /// NaN without a value, which JSON shows as null.
  [[nodiscard]] double get_mean() const { return sum_ / static_cast<double>(count_); }

  [[nodiscard]] double get_variance() const {
    return std::max(square_sum_ / static_cast<double>(count_) - get_mean() * get_mean(), 0.0);
  }

  [[nodiscard]] double get_standard_error() const {
    return std::sqrt(get_variance() / (static_cast<double>(count_) - 1));
  }

 private:
  std::size_t count_ = 0;
  double sum_ = 0;
  double square_sum_ = 0;
};

}  // namespace lm
