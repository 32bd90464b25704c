// Trainer: complete training steps of a language model, with gradient accumulation to bound memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "msgla/train/adamw.hpp"
#include "msgla/train/language_model.hpp"

namespace msgla::inline MSGLA_ABI {

/// A step's batch is `count` windows, each of `context` tokens and the one after them.
struct Windows {
  int count = 32;
  int context = 2048;
  /// Windows per forward and backward pass, whose gradients accumulate; 0 lets the backend choose.
  int per_pass = 0;
  Activations activations = Activations::keep;
};

struct TrainingReport : StepReport {
  double loss;  // the mean in nats, before the step
};

template <AnyLanguageModelConfig C, TrainingBackend B = Cpu>
class Trainer {
 public:
  Trainer(Parameters<C, B>& parameters, const Windows& windows, const Recipe& recipe,
          const B& backend = {}, AdamState<C, B> state = {})
      : windows_(resolve_windows(windows)),
        optimizer_(parameters, recipe, backend, std::move(state)),
        model_(parameters, {windows_.per_pass, windows_.per_pass * windows_.context}, backend,
               windows_.activations) {}

  /// Runs one optimizer step. `batch` is [windows.count, windows.context + 1], in host memory.
  TrainingReport step(std::span<const Token> batch) {
    const std::size_t window_length = detail::to_size(windows_.context + 1);
    if (batch.size() != detail::to_size(windows_.count) * window_length) {
      detail::fail("Trainer: batch must have ", windows_.count, " x ", window_length,
                   " tokens, got ", batch.size());
    }
    detail::check_tokens(batch, C::vocab);
    const float weight =
        1 / (static_cast<float>(windows_.count) * static_cast<float>(windows_.context));
    for (int first = 0; first < windows_.count; first += windows_.per_pass) {
      std::vector<Token> tokens;
      std::vector<Token> targets;
      std::vector<int> offsets{0};
      for (int i = first; i < std::min(first + windows_.per_pass, windows_.count); ++i) {
        const std::span<const Token> window =
            batch.subspan(detail::to_size(i) * window_length, window_length);
        tokens.insert(tokens.end(), window.begin(), window.end() - 1);
        targets.insert(targets.end(), window.begin() + 1, window.end());
        offsets.push_back(static_cast<int>(tokens.size()));
      }
      model_.accumulate(tokens, targets, weight, {.offsets = offsets});
    }
    const double loss = model_.take_loss();
    return {optimizer_.step(), loss};
  }

  [[nodiscard]] const AdamState<C, B>& state() const { return optimizer_.state(); }

 private:
  /// Validates `windows`, and resolves a `per_pass` of 0.
  static Windows resolve_windows(Windows windows) {
    detail::check_positive("Windows: count", windows.count);
    detail::check_positive("Windows: context", windows.context);
    if (windows.per_pass < 0) {
      detail::fail("Windows: per_pass must be at least 0, got ", windows.per_pass);
    }
    const int preferred_count =
        detail::Training<B>::preferred_activation_count / C::hidden / windows.context;
    windows.per_pass =
        std::clamp(windows.per_pass > 0 ? windows.per_pass : preferred_count, 1, windows.count);
    if (windows.context >= std::numeric_limits<int>::max() / windows.per_pass) {
      detail::fail("Windows: per_pass * context must be below ", std::numeric_limits<int>::max(),
                   ", got ", windows.per_pass, " * ", windows.context);
    }
    return windows;
  }

  Windows windows_;
  AdamW<C, B> optimizer_;
  TrainableModel<C, B> model_;
};

}  // namespace msgla::inline MSGLA_ABI
