// The GEMMs that compute the weights' gradients.
#pragma once

#include <cstddef>

#include "msgla/ops/backward/backend.hpp"
#include "msgla/train/tensors.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Accumulates the gradients of one weight buffer.
template <TrainingBackend B>
struct WeightGradients {
  using T = B::Scalar;

  Training<B>& backend;
  const std::byte* weights;
  Fp32View<T, const float> values;
  Fp32View<T, float> gradients;
  LaunchPolicy policy = LaunchPolicy::in_order;

  [[nodiscard]] WeightGradients offset_by(std::size_t offset) const {
    return {backend, weights + offset, values.offset_by(offset), gradients.offset_by(offset),
            policy};
  }

  [[nodiscard]] WeightGradients make_async() const {
    return {backend, weights, values, gradients, LaunchPolicy::async};
  }

  /// dW += dy^T x
  void add(const WeightEntry& entry, Rows<const T> dy, Rows<const T> x) const {
    backend.accumulate_weight_gradient(dy, x, gradients[entry], policy);
  }

  /// For y = x W^T: adds to dW, and dx = dy W. Unless `policy` is async, `dx` may be `x`.
  void backward_linear(const WeightEntry& entry, Rows<const T> x, Rows<const T> dy,
                       Rows<T> dx) const {
    add(entry, dy, x);
    backend.compute_input_gradient(
        dy, {entry.get_matrix<typename B::Matrix>(weights), values[entry]}, dx);
  }

  /// Adds the sum of the rows of `terms`, if the config has this entry.
  void add_row_sum(const WeightEntry& entry, Rows<const T> terms) const {
    if (entry.rows * entry.cols == 0) return;
    backend.accumulate_row_sum(terms, {gradients[entry].data, 1, terms.cols}, policy);
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
