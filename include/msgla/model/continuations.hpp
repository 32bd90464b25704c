// The likelihoods of many continuations, in batches, with tokens in host memory on any backend.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "msgla/core/finite.hpp"
#include "msgla/model/language_model.hpp"
#include "msgla/model/packed_tokens.hpp"
#include "msgla/model/sampler.hpp"
#include "msgla/ops/cross_entropy.hpp"

namespace msgla::inline MSGLA_ABI {

struct Continuation {
  std::vector<Token> context;
  std::vector<Token> tokens;
};

/// A Continuation that does not own its tokens, so that many can share one long context.
struct ContinuationView {
  std::span<const Token> context;
  std::span<const Token> tokens;
};

struct Likelihood {
  double log_probability;  // of all the tokens, given the context
  bool greedy;             // whether each token is the argmax at its position
};

namespace detail {

/// Takes constant time for two views of the same memory.
inline bool have_equal_contexts(const ContinuationView& left, const ContinuationView& right) {
  return left.context.size() == right.context.size() &&
         (left.context.data() == right.context.data() ||
          std::ranges::equal(left.context, right.context));
}

/// Scores continuations in batches, as large as its state pool and its logits buffer allow.
template <class C, class B, class A, int MaxBatchTokens>
class ContinuationScorer {
  static constexpr std::size_t max_buffer_bytes = std::size_t{128}
                                                  << 20U;  // for states; for logits
  static constexpr auto max_batch_size =
      std::clamp<std::size_t>(max_buffer_bytes / State<C, B>::bytes, 4, 256);
  static constexpr auto preferred_row_count =
      std::min<std::size_t>(max_buffer_bytes / sizeof(float) / C::vocab, 4096);
  static constexpr int cache_index =
      max_batch_size;  // of the state of a context that spans batches

 public:
  ContinuationScorer(LanguageModel<C, B, A, MaxBatchTokens>& model, std::size_t max_token_count)
      : model_(model),
        max_row_count_(std::max({preferred_row_count, max_batch_size, max_token_count})) {}

  /// Scores one batch from the start of `items`, and appends its results.
  void run(std::span<const ContinuationView> items, std::vector<Likelihood>& results) {
    const std::size_t batch_size = choose_batch_size(items);
    const bool is_context_reused = shares_context(items, batch_size);
    items = items.first(batch_size);
    run_contexts(items, is_context_reused);

    // The context's last token predicts the first one, and the last one predicts nothing.
    PackedTokens inputs;
    std::vector<Token> targets;
    for (int i = 0; i < std::ssize(items); ++i) {
      const ContinuationView& item = items[to_size(i)];
      std::vector<Token> input{item.context.back()};
      input.insert(input.end(), item.tokens.begin(), item.tokens.end() - 1);
      inputs.add(i, input);
      targets.insert(targets.end(), item.tokens.begin(), item.tokens.end());
    }
    const Rows<float> logits = get_logits(targets.size());
    const BufferOn<B, Token> device_inputs(inputs.tokens);
    const BufferOn<B, Token> device_targets(targets);
    model_.forward(states_, device_inputs.span(), logits, inputs.make_batch());
    model_.backend().run(CrossEntropy<C::vocab>{logits, device_targets.data(), losses_.data()});
    greedy_sampler_(model_.backend(), logits, greedy_tokens_.span().first(targets.size()));

    const std::vector<float> losses = download(losses_);
    const std::vector<Token> greedy_tokens = download(greedy_tokens_);
    for (std::size_t i = 0; i < items.size(); ++i) {
      const auto item_losses =
          std::span(losses).subspan(to_size(inputs.offsets[i]), items[i].tokens.size());
      const double loss = std::accumulate(item_losses.begin(), item_losses.end(), 0.0);
      if (!is_finite(loss)) {
        fail("score_continuations: the loss of continuation ", results.size(), " is not finite",
             non_finite_hint);
      }
      results.push_back({-loss, std::equal(items[i].tokens.begin(), items[i].tokens.end(),
                                           &greedy_tokens[to_size(inputs.offsets[i])])});
    }
  }

 private:
  static bool shares_context(std::span<const ContinuationView> items, std::size_t i) {
    return i > 0 && i < items.size() && have_equal_contexts(items[i], items[i - 1]);
  }

  /// A batch ends between two contexts, unless one context's items exceed a batch.
  [[nodiscard]] std::size_t choose_batch_size(std::span<const ContinuationView> items) const {
    std::size_t count = 0;
    for (std::size_t row_count = 0; count < std::min(items.size(), max_batch_size); ++count) {
      row_count += items[count].tokens.size();
      if (row_count > max_row_count_) break;
    }
    std::size_t boundary = count;
    while (shares_context(items, boundary)) --boundary;
    return boundary > 0 ? boundary : count;
  }

  /// Brings state i to just before the last token of item i's context. If `is_context_reused`, the
  /// next batch has the last item's context too, and gets its state without another prefill.
  void run_contexts(std::span<const ContinuationView> items, bool is_context_reused) {
    B& backend = model_.backend();
    PackedTokens contexts;
    for (int i = 0; i < std::ssize(items); ++i) {
      const std::span<const Token> context = items[to_size(i)].context;
      if (i == 0 && has_cached_state_) {
        states_.fork(cache_index, i, backend);
      } else if (!shares_context(items, to_size(i))) {
        states_.reset(i, backend);
        contexts.add(i, context.first(context.size() - 1));
      }
    }
    const BufferOn<B, Token> tokens(contexts.tokens);
    if (!contexts.state_indices.empty()) {
      model_.prefill(states_, tokens.span(), get_logits(contexts.state_indices.size()),
                     contexts.make_batch());
    }
    for (int i = 0; i < std::ssize(items); ++i) {
      if (shares_context(items, to_size(i))) states_.fork(i - 1, i, backend);
    }
    has_cached_state_ = is_context_reused;
    if (is_context_reused) states_.fork(static_cast<int>(items.size()) - 1, cache_index, backend);
    backend.wait();  // before the tokens are freed
  }

  Rows<float> get_logits(std::size_t row_count) {
    return {logits_.data(), static_cast<Index>(row_count), C::vocab};
  }

  template <class T>
  std::vector<T> download(const BufferOn<B, T>& buffer) {
    std::vector<T> values(buffer.size());
    model_.backend().copy(values.data(), buffer.data(), buffer.span().size_bytes());
    model_.backend().wait();
    return values;
  }

  LanguageModel<C, B, A, MaxBatchTokens>& model_;
  std::size_t max_row_count_;
  States<C, B> states_{max_batch_size + 1};
  bool has_cached_state_ = false;
  Sampler<C::vocab, B> greedy_sampler_{{.temperature = 0}, static_cast<int>(max_row_count_)};
  BufferOn<B, Token> greedy_tokens_{max_row_count_};
  BufferOn<B, float> logits_{max_row_count_ * C::vocab};
  BufferOn<B, float> losses_{max_row_count_};
};

}  // namespace detail

/// Returns the Likelihood of each of `items`, whose context starts from a zero state. Adjacent
/// items with equal contexts prefill it once, and fork its state. `on_progress` gets the number of
/// items that are done. A non-finite loss is an error.
template <class C, class B, class A, int MaxBatchTokens,
          std::invocable<std::size_t> OnProgress = detail::NoOpCallback>
std::vector<Likelihood> score_continuations(LanguageModel<C, B, A, MaxBatchTokens>& model,
                                            std::span<const ContinuationView> items,
                                            OnProgress on_progress = {}) {
  std::size_t max_token_count = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const ContinuationView& item = items[i];
    if (item.context.empty() || item.tokens.empty()) {
      detail::fail("score_continuations: item ", i,
                   " must have at least 1 token in both context and tokens, got ",
                   item.context.size(), " and ", item.tokens.size());
    }
    if (i == 0 || !detail::have_equal_contexts(item, items[i - 1])) {
      detail::check_tokens(item.context, C::vocab);
    }
    detail::check_tokens(item.tokens, C::vocab);
    max_token_count = std::max(max_token_count, item.tokens.size());
  }
  detail::ContinuationScorer<C, B, A, MaxBatchTokens> scorer(model, max_token_count);
  std::vector<Likelihood> results;
  while (results.size() < items.size()) {
    scorer.run(items.subspan(results.size()), results);
    on_progress(results.size());
  }
  return results;
}

template <class C, class B, class A, int MaxBatchTokens,
          std::invocable<std::size_t> OnProgress = detail::NoOpCallback>
std::vector<Likelihood> score_continuations(LanguageModel<C, B, A, MaxBatchTokens>& model,
                                            std::span<const Continuation> items,
                                            OnProgress on_progress = {}) {
  std::vector<ContinuationView> views;
  views.reserve(items.size());
  for (const Continuation& item : items) views.push_back({item.context, item.tokens});
  return score_continuations(model, views, std::move(on_progress));
}

}  // namespace msgla::inline MSGLA_ABI
