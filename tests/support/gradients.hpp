// Helpers for gradient tests.
#pragma once

#include <cmath>
#include <map>
#include <span>
#include <string>

#include "msgla/train.hpp"
#include "support/layer_fixture.hpp"

namespace msgla::test {

using TensorMap = std::map<std::string, oracle::Vector>;

inline constexpr double gradient_tolerance = is_fp32 ? 1e-4 : 2e-2;
inline constexpr double layer_gradient_tolerance = is_fp32 ? 1e-4 : 5e-2;

template <AnyConfig C>
TensorMap download_tensors(const Tensors<C, TestBackend>& tensors) {
  TensorMap result;
  tensors.for_each([&](const TensorInfo& tensor, std::span<const float> values) {
    result[tensor.name].assign(values.begin(), values.end());
  });
  return result;
}

template <AnyConfig C>
Parameters<C, TestBackend> make_parameters(const TensorMap& tensors) {
  return Parameters<C, TestBackend>([&](const TensorInfo& tensor, std::span<float> values) {
    const oracle::Vector& source = tensors.at(tensor.name);
    for (std::size_t i = 0; i < source.size(); ++i) values[i] = static_cast<float>(source[i]);
  });
}

inline double weighted_sum(const Matrix& values, const Matrix& weights) {
  return oracle::dot(oracle::flatten(values), oracle::flatten(weights));
}

/// For each tensor, compares its gradient along a random direction with a central difference of the
/// fp64 function `loss(values)`. An error in any element of the gradient changes that derivative.
template <class Loss>
void check_finite_differences(TensorMap values, const TensorMap& gradients, Loss loss) {
  constexpr double step = 1e-7;
  Random random;
  for (const auto& [name, gradient] : gradients) {
    const oracle::Vector start = values.at(name);
    const oracle::Vector direction = random.normal_matrix(1, start.size())[0];
    const auto compute_loss_at = [&, &perturbed = values.at(name)](double distance) {
      for (std::size_t i = 0; i < perturbed.size(); ++i)
        perturbed[i] = start[i] + distance * direction[i];
      return loss(values);
    };
    const double derivative = (compute_loss_at(step) - compute_loss_at(-step)) / (2 * step);
    values.at(name) = start;
    const std::string tensor = name;
    CAPTURE(tensor);
    CHECK(std::abs(oracle::dot(gradient, direction) - derivative) <=
          gradient_tolerance * std::sqrt(oracle::dot(gradient, gradient)) + 1e-6);
  }
}

}  // namespace msgla::test
