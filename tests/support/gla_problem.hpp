// Inputs for the attention operator.
#pragma once

#include <cmath>
#include <cstddef>
#include <vector>

#include "support/backend.hpp"

namespace msgla::test {

/// Packed sequences with random inputs and initial states.
struct GlaProblem {
  int head_count;
  std::vector<int> offsets;
  Matrix q, k, v, log_gate, states;

  /// Log-gates range from about 0 to about -5 per step, by channel.
  GlaProblem(std::size_t key_dim, std::size_t value_dim, int heads, const std::vector<int>& lengths)
      : head_count(heads), offsets{0} {
    for (const int length : lengths) offsets.push_back(offsets.back() + length);
    Random random;
    const std::size_t key_width = key_dim * heads;
    q = random.normal_matrix(offsets.back(), key_width);
    k = random.normal_matrix(offsets.back(), key_width);
    v = random.normal_matrix(offsets.back(), value_dim * heads);
    states = random.normal_matrix(lengths.size() * key_width, value_dim);
    log_gate = random.normal_matrix(offsets.back(), key_width);
    for (oracle::Vector& row : log_gate) {
      for (std::size_t c = 0; c < key_width; ++c) {
        row[c] =
            round_to_scalar(-std::abs(row[c]) * 5 * std::pow(0.15, static_cast<double>(c % 6)));
      }
    }
  }

  [[nodiscard]] Matrix get_rows(int sequence, const Matrix& packed) const {
    return oracle::slice(packed, offsets[sequence], offsets[sequence + 1]);
  }

  [[nodiscard]] Matrix get_state(int sequence, const Matrix& packed) const {
    const Index key_width = std::ssize(q[0]);
    return oracle::slice(packed, sequence * key_width, (sequence + 1) * key_width);
  }
};

}  // namespace msgla::test
