// The weights of Inputs<N> and Outputs<N>: the affine maps at the two ends of a feature model.
#pragma once

#include <concepts>
#include <cstddef>

#include "msgla/layer/tensor_registry.hpp"
#include "msgla/ops/linear.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// `Matrix` is B::Matrix or B::GateMatrix.
template <Backend B, WeightMatrix Matrix, int InputSize, int OutputSize>
struct ProjectionLayout {
  WeightEntry weight;
  WeightEntry bias;

  constexpr explicit ProjectionLayout(WeightArena<B>& arena)
      : weight(arena.allocate_entry(std::same_as<Matrix, typename B::Matrix>
                                        ? StorageLayout::packed
                                        : StorageLayout::packed_gate,
                                    OutputSize, InputSize)),
        bias(arena.allocate_entry(StorageLayout::row_major, OutputSize)) {}

  [[nodiscard]] LinearWeights<Matrix, InputSize, OutputSize> resolve(
      const std::byte* weights) const {
    return {weight.get_matrix<Matrix>(weights), bias.get_floats(weights)};
  }

  void register_in(const TensorRegistry& projection) const {
    projection.add(weight, "weight");
    projection.add(bias, "bias", TensorRole::bias);
  }
};

/// A projection that the config omits is empty, as a model's layout is constant data in firmware.
template <Backend B, WeightMatrix Matrix, int InputSize, int OutputSize>
  requires(InputSize == 0 || OutputSize == 0)
struct ProjectionLayout<B, Matrix, InputSize, OutputSize> {
  constexpr explicit ProjectionLayout(WeightArena<B>& /*arena*/) {}

  static void register_in(const TensorRegistry& /*projection*/) {}
};

/// Never quantized: raw features may differ by orders of magnitude, and an integer GEMM would round
/// the small ones to 0.
template <AnyModelConfig C, Backend B>
using InputProjectionLayout =
    ProjectionLayout<B, typename B::GateMatrix, C::model.input_size, C::hidden>;

template <AnyModelConfig C, Backend B>
using OutputProjectionLayout =
    ProjectionLayout<B, typename B::Matrix, C::hidden, C::model.output_size>;

}  // namespace msgla::inline MSGLA_ABI::detail
