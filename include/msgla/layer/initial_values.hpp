// Values for weights that have no checkpoint: `Weights<C> weights{InitialValues{}};`
#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <span>

#include "msgla/core/hash.hpp"
#include "msgla/core/mersenne_twister.hpp"
#include "msgla/core/tensor.hpp"

namespace msgla::inline MSGLA_ABI {

/// The paper's initialization: weights from N(0, 0.02^2), biases 0, and norm weights 1. The router
/// of a standalone layer is biased toward the first branch. The input projection's bias is drawn as
/// a weight is, since with 0 the norms would discard the input's magnitude. A tensor's values
/// depend only on `seed` and its name, not on the order in which a backend reads the tensors.
class InitialValues {
 public:
  explicit InitialValues(std::uint64_t seed = 0) : seed_(seed) {}

  void operator()(const TensorInfo& tensor, std::span<float> values) const {
    std::ranges::fill(values, tensor.role == TensorRole::norm ? 1.0F : 0.0F);
    if (tensor.name == "fuse.bias") values[0] = 1;
    if ((tensor.role == TensorRole::weight && tensor.name != "fuse.weight") ||
        tensor.name == "input_proj.bias") {
      detail::MersenneTwister engine(detail::hash_text(tensor.name, seed_));
      std::normal_distribution<float> normal(0, 0.02F);
      std::ranges::generate(values, [&] { return normal(engine); });
    }
  }

 private:
  std::uint64_t seed_;
};

}  // namespace msgla::inline MSGLA_ABI
