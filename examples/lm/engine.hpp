// All of lm's calls that run a model's kernels. They are only declared here, so that a CPU program
// can compile the kernels in a translation unit apart from the commands: see CMakeLists.txt.
#pragma once

#include <cstddef>
#include <functional>
#include <msgla/library.hpp>
#include <span>
#include <vector>

#ifndef LM_INFERENCE_ONLY
#include <msgla/train.hpp>
#endif

namespace lm {

using TensorCallback = std::function<void(const msgla::TensorInfo&, std::span<float>)>;

/// A language model with one state. Each call starts from a zero state, and is otherwise the msgla
/// function of its name.
template <msgla::AnyLanguageModelConfig C, msgla::Backend B>
class Engine {
 public:
  using Weights = msgla::Weights<C, B>;
  using WeightsView = msgla::WeightsView<C, B>;
  using LayerConfig = C::LayerConfig;
  using Probe = msgla::Probe<LayerConfig, B, msgla::Chunkwise<>>;

  /// Converts the fp32 values of `source` to the backend's format.
  static Weights pack_weights(const TensorCallback& source);
  static Weights without_branch(WeightsView weights, int branch);

  /// `weights` must outlive the engine.
  Engine(WeightsView weights, const B& backend) : model_(weights, backend) {}

  std::vector<msgla::Token> generate(std::span<const msgla::Token> prompt,
                                     const msgla::Generation& generation,
                                     const std::function<void(msgla::Token)>& on_token);

  /// It runs at most `batch_size` requests at once; if that is 0, as many as suit the backend.
  std::vector<msgla::Completion> generate_batch(
      std::span<const msgla::Request> requests, int batch_size,
      const std::function<void(std::size_t, const msgla::Completion&)>& on_completion);

  void score(std::span<const msgla::Token> tokens,
             const std::function<void(std::span<const float>)>& on_losses,
             const std::function<void(const Probe&)>& observe);

  std::vector<msgla::Likelihood> score_continuations(
      std::span<const msgla::ContinuationView> items,
      const std::function<void(std::size_t)>& on_progress);

  [[nodiscard]] B& backend() { return model_.backend(); }

 private:
  msgla::LanguageModel<C, B> model_;
  msgla::State<C, B> state_;
};

#ifndef LM_INFERENCE_ONLY
template <msgla::AnyLanguageModelConfig C, msgla::TrainingBackend B>
msgla::TrainingReport run_training_step(msgla::Trainer<C, B>& trainer,
                                        std::span<const msgla::Token> batch);
#endif

}  // namespace lm
