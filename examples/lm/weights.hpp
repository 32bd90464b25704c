// Loads the weights of a model directory.
#pragma once

#include <concepts>
#include <filesystem>
#include <msgla/io.hpp>
#include <msgla/library.hpp>
#include <vector>

#include "engine.hpp"

namespace lm {

/// Makes `msgla::load` convert the weights with the Engine's kernels.
template <class C, msgla::Backend B>
struct EngineWeights {
  using Config = C;
  static std::vector<msgla::TensorInfo> tensors() { return msgla::Weights<C, B>::tensors(); }

  explicit EngineWeights(const TensorCallback& source)
      : weights(Engine<C, B>::pack_weights(source)) {}

  msgla::Weights<C, B> weights;
};

/// Calls use(weights). A packed directory is memory-mapped; any other is read and converted.
template <class C, msgla::Backend B, std::invocable<msgla::WeightsView<C, B>> Use>
void use_weights(const std::filesystem::path& model_directory, Use use) {
  using View = msgla::WeightsView<C, B>;
  if constexpr (msgla::CpuBackend<B>) {
    if (msgla::is_packed(model_directory)) {
      const msgla::MappedWeights<C, B> mapped(model_directory);
      return use(View(mapped));
    }
  }
  const auto loaded = msgla::load<EngineWeights<C, B>>(model_directory);
  use(View(loaded.weights));
}

}  // namespace lm
