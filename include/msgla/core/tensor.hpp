// A model's named tensors, as checkpoints and initializers see them.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "msgla/core/token.hpp"

namespace msgla::inline MSGLA_ABI {

enum class TensorRole { weight, bias, norm };

struct TensorInfo {
  std::string name;        // as in an ms_gla checkpoint
  std::vector<int> shape;  // row-major; a projection is [out, in]
  TensorRole role = TensorRole::weight;

  [[nodiscard]] std::size_t size() const {
    std::size_t count = 1;
    for (const int extent : shape) count *= static_cast<std::size_t>(extent);
    return count;
  }
};

/// `source(tensor, values)` fills the row-major `values` of `tensor`.
template <class F>
concept TensorSource = std::invocable<F&, const TensorInfo&, std::span<float>>;

}  // namespace msgla::inline MSGLA_ABI
