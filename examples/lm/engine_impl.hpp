// The definitions of engine.hpp.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "engine.hpp"

namespace lm {

template <msgla::AnyLanguageModelConfig C, msgla::Backend B>
auto Engine<C, B>::pack_weights(const TensorCallback& source) -> Weights {
  return Weights(source);
}

template <msgla::AnyLanguageModelConfig C, msgla::Backend B>
auto Engine<C, B>::without_branch(WeightsView weights, int branch) -> Weights {
  return msgla::without_branch(weights, branch);
}

template <msgla::AnyLanguageModelConfig C, msgla::Backend B>
std::vector<msgla::Token> Engine<C, B>::generate(
    std::span<const msgla::Token> prompt, const msgla::Generation& generation,
    const std::function<void(msgla::Token)>& on_token) {
  state_.reset(backend());
  return msgla::generate(model_, state_, prompt, generation, std::cref(on_token));
}

template <msgla::AnyLanguageModelConfig C, msgla::Backend B>
std::vector<msgla::Completion> Engine<C, B>::generate_batch(
    std::span<const msgla::Request> requests, int batch_size,
    const std::function<void(std::size_t, const msgla::Completion&)>& on_completion) {
  // A CPU's GEMMs are bound by arithmetic from a few dozen rows on.
  constexpr std::size_t max_count = std::same_as<typename B::Memory, msgla::HostMemory> ? 32 : 256;
  constexpr std::size_t state_budget_bytes = std::size_t{2} << 30U;
  const std::size_t state_count =
      batch_size > 0
          ? static_cast<std::size_t>(batch_size)
          : std::clamp<std::size_t>(state_budget_bytes / msgla::State<C, B>::bytes, 1, max_count);
  msgla::States<C, B> states(static_cast<int>(std::min(state_count, requests.size())));
  return msgla::generate_batch(model_, states, requests, std::cref(on_completion));
}

template <msgla::AnyLanguageModelConfig C, msgla::Backend B>
void Engine<C, B>::score(std::span<const msgla::Token> tokens,
                         const std::function<void(std::span<const float>)>& on_losses,
                         const std::function<void(const Probe&)>& observe) {
  state_.reset(backend());
  msgla::score(model_, state_, tokens, std::cref(on_losses), std::cref(observe));
}

template <msgla::AnyLanguageModelConfig C, msgla::Backend B>
std::vector<msgla::Likelihood> Engine<C, B>::score_continuations(
    std::span<const msgla::ContinuationView> items,
    const std::function<void(std::size_t)>& on_progress) {
  return msgla::score_continuations(model_, items, std::cref(on_progress));
}

#ifndef LM_INFERENCE_ONLY
template <msgla::AnyLanguageModelConfig C, msgla::TrainingBackend B>
msgla::TrainingReport run_training_step(msgla::Trainer<C, B>& trainer,
                                        std::span<const msgla::Token> batch) {
  return trainer.step(batch);
}
#endif

}  // namespace lm
