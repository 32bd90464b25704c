// The loss of one sequence, with tokens in host memory on any backend.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

#include "msgla/model/language_model.hpp"
#include "msgla/ops/cross_entropy.hpp"

namespace msgla::inline MSGLA_ABI {

/// Continues `state` with `tokens`, and returns the mean loss in nats of predicting each but the
/// first. `on_losses` gets those losses in order, a micro-batch at a time, so memory does not grow
/// with `tokens`. `observe` is as for `forward`. Logits that are not finite are an error.
template <class C, class B, class A, int MaxBatchTokens,
          std::invocable<std::span<const float>> OnLosses = detail::NoOpCallback,
          detail::ProbeObserver<C, B, A> Observer = detail::NoOpCallback>
double score(LanguageModel<C, B, A, MaxBatchTokens>& model, State<C, B>& state,
             std::span<const Token> tokens, OnLosses on_losses = {}, Observer observe = {}) {
  if (tokens.size() < 2) {
    detail::fail("score: tokens must have at least 2 entries, got ", tokens.size());
  }
  detail::check_tokens(tokens, C::vocab);
  const auto window_size = std::min<std::size_t>(MaxBatchTokens, tokens.size());
  // The logits of a full window would be larger than all other scratch.
  const auto logit_row_count =
      std::min<std::size_t>(window_size, detail::HostBackend<B> ? 192 : 2048);
  BufferOn<B, Token> input(window_size + 1);
  BufferOn<B, float> logits(logit_row_count * C::vocab, detail::Uninitialized{});
  BufferOn<B, float> losses(window_size);
  std::vector<float> host_losses(window_size);
  B& backend = model.backend();

  double loss_sum = 0;
  for (std::size_t first = 0; first < tokens.size(); first += window_size) {
    const std::size_t input_count = std::min(window_size, tokens.size() - first);
    const std::size_t target_count = std::min(window_size, tokens.size() - first - 1);
    backend.copy(input.data(), &tokens[first], (target_count + 1) * sizeof(Token));
    const auto compute_losses = [&](Index first_index, Rows<float> logits_slice) {
      logits_slice.rows =
          std::min(logits_slice.rows, static_cast<Index>(target_count) - first_index);
      backend.run(detail::CrossEntropy<C::vocab>{logits_slice, input.data() + first_index + 1,
                                                 losses.data() + first_index});
    };
    const auto forward_probe = [&](auto probe) {
      probe.first_token += static_cast<Index>(first);
      observe(probe);
    };
    model.forward_in_parts(state, input.span().first(input_count),
                           {logits.data(), static_cast<Index>(logit_row_count), C::vocab},
                           compute_losses, {}, forward_probe);
    backend.copy(host_losses.data(), losses.data(), target_count * sizeof(float));
    backend.wait();
    const std::span<const float> window_losses(host_losses.data(), target_count);
    for (std::size_t i = 0; i < target_count; ++i) {
      if (is_finite(window_losses[i])) continue;
      detail::fail("score: the logits are not finite at position ", first + i,
                   detail::non_finite_hint);
    }
    loss_sum = std::accumulate(window_losses.begin(), window_losses.end(), loss_sum);
    on_losses(window_losses);
  }
  return loss_sum / static_cast<double>(tokens.size() - 1);
}

}  // namespace msgla::inline MSGLA_ABI
