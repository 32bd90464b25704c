// calibrate: int4 weights whose predictions are closer to the original's than those of the nearest
// levels. It is quantization-aware distillation, on the CPU.
#pragma once

#include "msgla/core/push_macros.inc"

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "msgla/calibration/distillation.hpp"
#include "msgla/calibration/latent_matrix.hpp"
#include "msgla/core/finite.hpp"
#include "msgla/msgla.hpp"

namespace msgla::inline MSGLA_ABI {

struct Calibration {
  static constexpr int window_size = 256;
  static constexpr int windows_per_step = 4;
  static constexpr int max_epoch_count = 4;  // more passes over a short text would overfit it

  int max_step_count = 1000;

  /// The steps that a text of `token_count` tokens gets.
  [[nodiscard]] int get_step_count(std::size_t token_count) const {
    constexpr std::size_t step_size = std::size_t{window_size} * windows_per_step;
    if (max_step_count < 1) {
      detail::fail("Calibration: max_step_count must be at least 1, got ", max_step_count);
    }
    if (token_count < step_size) {
      detail::fail("calibration needs at least ", step_size, " tokens, got ", token_count);
    }
    return static_cast<int>(
        std::min(detail::to_size(max_step_count), token_count * max_epoch_count / step_size));
  }
};

namespace detail {

/// Packed int4 weights, and a LatentMatrix for each of their quantized tensors.
class LatentWeights {
  using Matrix = CpuInt4::Matrix;

 public:
  /// `packed` has the layout `entries`.
  LatentWeights(std::span<const std::byte> packed, std::span<const RegisteredEntry> entries)
      : bytes_(packed) {
    for (const auto& [entry, stacked_tensors] : entries) {
      if (entry.layout != StorageLayout::packed) continue;
      for (const auto& [tensor, first_row] : stacked_tensors)
        locations_[tensor.name] = {entry, first_row};
    }
  }

  /// Ignores a tensor that is not quantized.
  void add(const TensorInfo& tensor, std::span<const float> original) {
    if (!locations_.contains(tensor.name)) return;
    const auto& [entry, first_row] = locations_.at(tensor.name);
    matrices_.try_emplace(tensor.name, Rows{original.data(), tensor.shape.front(), entry.cols},
                          entry.get_matrix<Matrix>(bytes_.data()), first_row);
  }

  /// Calls visit(LatentMatrix, its values) for each quantized tensor of `tensors`.
  template <AnyConfig C>
  void for_each_matrix(Tensors<C>& tensors, auto visit) {
    for (const auto& [entry, stacked_tensors] : get_weight_entries<C, Cpu>()) {
      for (const auto& [tensor, first_row] : stacked_tensors) {
        if (const auto found = matrices_.find(tensor.name); found != matrices_.end()) {
          visit(found->second, std::span(tensors.get_view()[entry][first_row], tensor.size()));
        }
      }
    }
  }

  /// Stores the current levels and scales, and returns the packed weights.
  const std::byte* pack() {
    for (const auto& [name, matrix] : matrices_) {
      const WeightEntry& entry = locations_.at(name).entry;
      matrix.store(entry.get_matrix<Matrix>(bytes_.data()),
                   Region<Matrix::Element>{entry.offset}.resolve(bytes_.data()));
    }
    return bytes_.data();
  }

 private:
  struct Location {
    WeightEntry entry;
    int first_row = 0;
  };

  Buffer<std::byte, HostMemory> bytes_;
  std::map<std::string, Location> locations_;
  std::map<std::string, LatentMatrix> matrices_;
};

/// Quantizes `original` to the nearest levels.
template <AnyConfig C>
LatentWeights make_latent_weights(const Tensors<C>& original) {
  std::map<std::string, std::vector<float>> tensors;
  original.for_each([&](const TensorInfo& tensor, std::span<const float> values) {
    tensors[tensor.name].assign(values.begin(), values.end());
  });
  const Weights<C, CpuInt4> packed([&](const TensorInfo& tensor, std::span<float> values) {
    std::ranges::copy(tensors.at(tensor.name), values.begin());
  });
  LatentWeights latent({WeightsView<C, CpuInt4>(packed).data, packed.bytes},
                       get_weight_entries<C, CpuInt4>());
  original.for_each(
      [&](const TensorInfo& tensor, std::span<const float> values) { latent.add(tensor, values); });
  return latent;
}

}  // namespace detail

/// Quantizes `parameters` to int4, with the levels and scales that minimize the KL divergence from
/// the original's predictions on random windows of `tokens`. The other tensors and the fingerprint
/// stay the original's. Calls on_step() after each step. The result is deterministic.
template <AnyLanguageModelConfig C, std::invocable OnStep = detail::NoOpCallback>
[[nodiscard]] Weights<C, CpuInt4> calibrate(Parameters<C> parameters, std::span<const Token> tokens,
                                            const Calibration& calibration = {},
                                            const Cpu& backend = {}, OnStep on_step = {}) {
  using detail::LatentMatrix;
  const int step_count = calibration.get_step_count(tokens.size());
  detail::check_tokens(tokens, C::vocab);
  const std::uint64_t fingerprint = parameters.get_fingerprint();
  const Weights<C> teacher(parameters.weights());
  detail::LatentWeights latent = detail::make_latent_weights(parameters.values());
  detail::Distillation<C> distillation(parameters, teacher, Calibration::window_size, backend);
  detail::Training<Cpu> training_backend(backend);
  std::mt19937_64 random;  // NOLINT(bugprone-random-generator-seed): runs are reproducible

  for (int step = 0; step < step_count; ++step) {
    parameters.update(training_backend, [&](Tensors<C>& values) {
      latent.for_each_matrix(values, [](const LatentMatrix& matrix, std::span<float> weights) {
        matrix.dequantize(weights);
      });
    });
    std::fill_n(parameters.gradients().get_view().data, Tensors<C>::size, 0.0F);
    for (int i = 0; i < Calibration::windows_per_step; ++i) {
      const auto first =
          static_cast<std::size_t>(random() % (tokens.size() - Calibration::window_size + 1));
      distillation.accumulate(tokens.subspan(first, Calibration::window_size));
    }
    latent.for_each_matrix(parameters.gradients(), [&](LatentMatrix& matrix,
                                                       std::span<const float> gradients) {
      [[maybe_unused]] const auto guard = Cpu::enter();
      if (!is_finite(
              Eigen::Map<const Eigen::ArrayXf>(gradients.data(), std::ssize(gradients)).sum())) {
        detail::fail("calibrate: the gradients are not finite at step ", step,
                     detail::non_finite_hint);
      }
      matrix.update(gradients, step, step_count);
    });
    on_step();
  }
  return Weights<C, CpuInt4>(WeightsView<C, CpuInt4>{latent.pack(), fingerprint});
}

}  // namespace msgla::inline MSGLA_ABI

#include "msgla/core/pop_macros.inc"
