// Continuous batching: generation for many prompts, with tokens in host memory on any backend.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "msgla/model/generate.hpp"
#include "msgla/model/packed_tokens.hpp"

namespace msgla::inline MSGLA_ABI {

struct Request {
  std::span<const Token> prompt;
  Generation options{};
};

enum class FinishReason {
  max_tokens,
  eos,
  not_finite,  // the logits had NaN or infinity
};

struct Completion {
  std::vector<Token> tokens;
  FinishReason reason = FinishReason::max_tokens;
};

namespace detail {

/// Keeps one request in each state of a pool. The backend runs a burst of steps on all of them, and
/// the host then drops the tokens past each request's end, and admits the next requests.
template <class C, class B, class Model, class OnCompletion>
class BatchGenerator {
  using SampleOp = SampleStreams<C::vocab, B::steps_per_wait>;

 public:
  BatchGenerator(Model& model, States<C, B>& states, std::span<const Request> requests,
                 OnCompletion on_completion)
      : model_(model),
        states_(states),
        requests_(requests),
        on_completion_(std::move(on_completion)) {}

  std::vector<Completion> run() && {
    for (int i = 0; to_size(i) < capacity_; ++i) slots_.push_back({.state_index = i});
    admit_requests();
    while (remove_free_slots()) {
      std::vector<int> state_indices(slots_.size());
      std::ranges::transform(slots_, state_indices.begin(), &Slot::state_index);
      const auto run_step = model_.backend().capture_calls([&] { enqueue_step(state_indices); });
      do {
        run_burst(run_step);
        admit_requests();
      } while (!should_shrink());
    }
    return std::move(completions_);
  }

 private:
  struct Slot {
    int state_index;
    const Request* request = nullptr;  // null if the slot is free
  };

  [[nodiscard]] Completion& get_completion(const Request& request) {
    return completions_[to_size(&request - requests_.data())];
  }

  void finish(const Request& request, FinishReason reason) {
    get_completion(request).reason = reason;
    on_completion_(to_size(&request - requests_.data()), std::as_const(get_completion(request)));
  }

  /// Null if there is none.
  const Request* take_next_request() {
    for (; next_index_ < requests_.size(); ++next_index_) {
      if (requests_[next_index_].options.max_tokens > 0) return &requests_[next_index_++];
      finish(requests_[next_index_], FinishReason::max_tokens);
    }
    return nullptr;
  }

  /// Prefills all but a prompt's last token, which is the input of its first step.
  void admit_requests() {
    B& backend = model_.backend();
    PackedTokens prompts;
    for (Slot& slot : slots_) {
      if (slot.request != nullptr) continue;
      slot.request = take_next_request();
      if (slot.request == nullptr) break;
      states_.reset(slot.state_index, backend);
      const std::span prompt = slot.request->prompt;
      if (prompt.size() > 1) prompts.add(slot.state_index, prompt.first(prompt.size() - 1));
    }
    const std::size_t token_count = prompts.tokens.size();
    if (token_count == 0) return;
    if (prompt_tokens_.size() < token_count) prompt_tokens_ = {2 * token_count, Uninitialized{}};
    backend.copy(prompt_tokens_.data(), prompts.tokens.data(), token_count * sizeof(Token));
    model_.prefill(states_, prompt_tokens_.span().first(token_count),
                   {logits_.data(), std::ssize(prompts.state_indices), C::vocab},
                   prompts.make_batch());
  }

  /// Returns whether any slot remains.
  bool remove_free_slots() {
    std::erase_if(slots_, [](const Slot& slot) { return slot.request == nullptr; });
    return !slots_.empty();
  }

  /// A device keeps running a few free slots, since a smaller batch needs a new graph.
  [[nodiscard]] bool should_shrink() const {
    const auto free_count = std::ranges::count(slots_, nullptr, &Slot::request);
    return HostBackend<B> ? free_count > 0 : 4 * free_count >= std::ssize(slots_);
  }

  void enqueue_step(std::span<const int> state_indices) {
    const Index row_count = std::ssize(state_indices);
    const Rows<float> logits{logits_.data(), row_count, C::vocab};
    model_.decode(states_, tokens_.span().first(state_indices.size()), logits, state_indices);
    [[maybe_unused]] const auto guard = model_.backend().enter();
    model_.backend().run(SampleOp{
        logits, {sampler_scratch_.data(), row_count, C::vocab}, streams_.data(), tokens_.data()});
  }

  void run_burst(const auto& run_step) {
    std::vector<typename SampleOp::Stream> streams(slots_.size());
    std::vector<Token> inputs(slots_.size());
    int step_count = 0;
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      if (slots_[i].request == nullptr) continue;
      const Request& request = *slots_[i].request;
      const std::vector<Token>& tokens = get_completion(request).tokens;
      streams[i].sampling = get_sampling(request.options);
      streams[i].draw_count = tokens.size();
      inputs[i] = tokens.empty() ? request.prompt.back() : tokens.back();
      step_count = max(step_count, request.options.max_tokens - static_cast<int>(tokens.size()));
    }
    B& backend = model_.backend();
    backend.copy(tokens_.data(), inputs.data(), std::span(inputs).size_bytes());
    backend.copy(streams_.data(), streams.data(), std::span(streams).size_bytes());
    for (int i = 0; i < min(step_count, B::steps_per_wait); ++i) run_step();
    backend.copy(streams.data(), streams_.data(), std::span(streams).size_bytes());
    backend.wait();
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      for (int t = 0; t < streams[i].token_count && slots_[i].request != nullptr; ++t) {
        append_token(slots_[i], streams[i].tokens[t]);
      }
    }
  }

  void append_token(Slot& slot, Token token) {
    const Request& request = *slot.request;
    std::vector<Token>& tokens = get_completion(request).tokens;
    FinishReason reason = token == invalid_token ? FinishReason::not_finite : FinishReason::eos;
    if (token != invalid_token && request.options.eos != token) {
      tokens.push_back(token);
      if (std::ssize(tokens) < request.options.max_tokens) return;
      reason = FinishReason::max_tokens;
    }
    slot.request = nullptr;
    finish(request, reason);
  }

  Model& model_;
  States<C, B>& states_;
  std::span<const Request> requests_;
  OnCompletion on_completion_;
  std::size_t capacity_ = std::min(to_size(states_.size()), requests_.size());
  std::size_t next_index_ = 0;
  std::vector<Slot> slots_;
  std::vector<Completion> completions_ = std::vector<Completion>(requests_.size());
  BufferOn<B, float> logits_{capacity_ * C::vocab, Uninitialized{}};
  BufferOn<B, float> sampler_scratch_{logits_.size(), Uninitialized{}};
  BufferOn<B, typename SampleOp::Stream> streams_{capacity_, Uninitialized{}};
  BufferOn<B, Token> tokens_{capacity_, Uninitialized{}};
  BufferOn<B, Token> prompt_tokens_;
};

}  // namespace detail

/// Returns the completion of each of `requests`, from a zero state. As many run at once as `states`
/// has states, whose contents it overwrites. `on_completion(index, completion)` gets each one when
/// it ends. A request draws the random numbers that `generate` would, whatever the others are.
template <class C, class B, class A, int MaxBatchTokens,
          std::invocable<std::size_t, const Completion&> OnCompletion = detail::NoOpCallback>
std::vector<Completion> generate_batch(LanguageModel<C, B, A, MaxBatchTokens>& model,
                                       States<C, B>& states, std::span<const Request> requests,
                                       OnCompletion on_completion = {}) {
  for (std::size_t i = 0; i < requests.size(); ++i) {
    if (requests[i].prompt.empty()) {
      detail::fail("generate_batch: the prompt of request ", i, " is empty");
    }
    detail::check_tokens(requests[i].prompt, C::vocab);
    detail::validate_generation(requests[i].options);
  }
  using Generator =
      detail::BatchGenerator<C, B, LanguageModel<C, B, A, MaxBatchTokens>, OnCompletion>;
  return Generator(model, states, requests, std::move(on_completion)).run();
}

}  // namespace msgla::inline MSGLA_ABI
