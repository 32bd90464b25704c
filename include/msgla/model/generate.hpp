// Autoregressive generation for one sequence, with tokens in host memory on any backend.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <span>
#include <vector>

#include "msgla/model/language_model.hpp"
#include "msgla/model/sampler.hpp"
#include "msgla/ops/generation.hpp"

namespace msgla::inline MSGLA_ABI {

struct Generation {
  int max_tokens = 64;
  Sampling sampling{};
  /// Any of these ends the text, and is not among the tokens returned.
  EosTokens eos{};
};

namespace detail {

inline void validate_generation(const Generation& options) {
  if (options.max_tokens < 0) {
    fail("Generation: max_tokens must be at least 0, got ", options.max_tokens);
  }
  validate_sampling(options.sampling);
}

inline Sampling get_sampling(const Generation& options) {
  Sampling sampling = options.sampling;
  if (sampling.vocab_size == 0) sampling.vocab_size = options.eos.vocab_size();
  return sampling;
}

/// Writes the logits after `prompt`; if that is empty, after the last token of `state`.
template <class Model, class C, class M>
void start_generation(Model& model, BasicState<C, M>& state, std::span<const Token> prompt,
                      std::span<float> logits) {
  auto& backend = model.backend();
  if (prompt.empty()) {
    std::int32_t has_token = 0;
    backend.copy(&has_token, &BasicStatesView<C, M>(state).get_generation_states()[0].has_token,
                 sizeof has_token);
    backend.wait();
    if (has_token == 0) {
      fail("generate: the prompt is empty, and the state has no token to continue from");
    }
    return model.recompute_logits(state, logits);
  }
  Buffer<Token, M> tokens(prompt.size(), detail::Uninitialized{});
  backend.copy(tokens.data(), prompt.data(), prompt.size_bytes());
  model.prefill(state, tokens.span(), logits);
  backend.wait();  // before `tokens` is freed
}

}  // namespace detail

/// Continues `state` with `prompt`, and returns the new tokens; `on_token` gets each one. On a
/// device it gets them in bursts, so that the device never waits for the host between tokens.
///
/// The state then holds the prompt, all tokens returned, and its position in the random sequence,
/// so another call continues from there, even with an empty prompt. Logits that are not finite
/// are an error.
template <class C, class B, class A, int MaxBatchTokens,
          std::invocable<Token> OnToken = detail::NoOpCallback>
std::vector<Token> generate(LanguageModel<C, B, A, MaxBatchTokens>& model, State<C, B>& state,
                            std::span<const Token> prompt, const Generation& options = {},
                            OnToken on_token = {}) {
  using Log = detail::GenerationLog;
  static_assert(B::steps_per_wait <= Log::capacity);
  detail::validate_generation(options);
  detail::check_tokens(prompt, C::vocab);
  const Sampling sampling = detail::get_sampling(options);

  B& backend = model.backend();
  BufferOn<B, float> logits(C::vocab, detail::Uninitialized{});
  BufferOn<B, float> sampler_scratch(C::vocab, detail::Uninitialized{});
  BufferOn<B, Token> next_token(1, detail::Uninitialized{});
  BufferOn<B, Token> eos_ids(options.eos.ids().size(), detail::Uninitialized{});
  BufferOn<B, Log> log(1, detail::Uninitialized{});
  Log host_log{.recent_tokens = {}, .token_count = 0, .is_active = 1, .has_invalid_logits = false};
  backend.copy(log.data(), &host_log, sizeof host_log);
  if (!eos_ids.empty()) {
    backend.copy(eos_ids.data(), options.eos.ids().data(), eos_ids.span().size_bytes());
  }
  detail::start_generation(model, state, prompt, logits.span());

  const StatesView<C, B> view = state;
  const std::span mask(&log.data()->is_active, 1);
  const auto run_step = backend.capture_calls([&] {
    [[maybe_unused]] const auto guard = backend.enter();
    backend.run(detail::Sample<C::vocab>{sampling,
                                         logits.span(),
                                         sampler_scratch.span(),
                                         &view.get_generation_states()[0].draw_count,
                                         next_token.data(),
                                         {mask.data()}});
    backend.run(detail::AppendToken{next_token.data(), eos_ids.span(), log.data()});
    model.forward(state, next_token.span(), logits.span(), {.mask = mask});
  });

  std::vector<Token> tokens;
  while (host_log.is_active != 0 && host_log.token_count < options.max_tokens) {
    const int step_count = std::min(B::steps_per_wait, options.max_tokens - host_log.token_count);
    for (int i = 0; i < step_count; ++i) run_step();
    backend.copy(&host_log, log.data(), sizeof host_log);
    backend.wait();
    while (std::ssize(tokens) < host_log.token_count) {
      tokens.push_back(host_log.recent_tokens[tokens.size() % Log::capacity]);
      on_token(tokens.back());
    }
  }
  if (host_log.has_invalid_logits) {
    detail::fail("generate: the logits are not finite after ", tokens.size(), " new tokens",
                 detail::non_finite_hint);
  }
  backend.wait();  // before the buffers are freed
  return tokens;
}

}  // namespace msgla::inline MSGLA_ABI
