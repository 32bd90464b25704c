// LanguageModel: tokens in, logits out.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

#include "msgla/model/backbone.hpp"
#include "msgla/ops/embedding.hpp"
#include "msgla/ops/rows.hpp"

namespace msgla::inline MSGLA_ABI {
namespace detail {

inline constexpr std::string_view non_finite_hint =
    ": the weights or the state contain NaN or infinity, or the activations overflow";

/// Checks that each unmasked token of `tokens`, in host memory, is in [0, vocab_size).
inline void check_tokens(std::span<const Token> tokens, int vocab_size, Mask mask = {}) {
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if ((tokens[i] < 0 || tokens[i] >= vocab_size) && mask[static_cast<int>(i)]) {
      fail("token ", tokens[i], " at position ", i, " is outside the vocabulary of ", vocab_size);
    }
  }
}

}  // namespace detail

/// Tokens and logits are in the backend's memory. A token outside the vocabulary is an error on the
/// CPU; on a device it makes its sequence's state NaN.
template <AnyLanguageModelConfig C, Backend B = Cpu, Algorithm A = Chunkwise<>,
          int MaxBatchTokens = B::get_max_batch_tokens(C::hidden, A{})>
class LanguageModel {
  using Backbone = detail::Backbone<C, B, A, MaxBatchTokens>;
  using T = B::Scalar;

 public:
  using StatesView = Backbone::StatesView;  // of a State or States
  static constexpr std::size_t scratch_bytes = Backbone::scratch_bytes;

  /// `weights` must outlive the model.
  explicit LanguageModel(WeightsView<C, B> weights, B backend = {})
      : backbone_(weights, std::move(backend)) {}

  /// Continues `states` with `tokens`, and writes the logits after every token to `logits`,
  /// [tokens, vocab]. `batch` divides the tokens into sequences. `observe` gets a Probe after each
  /// block of each micro-batch.
  template <detail::ProbeObserver<C, B, A> Observer = detail::NoOpCallback>
  void forward(StatesView states, std::span<const Token> tokens, Rows<float> logits,
               const Batch& batch = {}, Observer observe = {}) {
    const detail::Sequences sequences = validate_call(states, tokens, batch);
    detail::check_rows(backend(), "logits", logits, std::ssize(tokens), C::vocab);
    const auto read_output = [&](const detail::MicroBatch& micro_batch, const auto& plan,
                                 Rows<T> h) {
      backbone_.apply_final_norm(states, plan, h, h);
      backbone_.apply_head(h, micro_batch.slice(logits));
    };
    run(states, tokens, sequences, read_output, std::move(observe));
  }

  /// As `forward`, with a reused buffer `logits` of any row count, [rows, vocab]. It calls
  /// `read(first_token, rows)` each time that it has written the first rows of that buffer.
  template <std::invocable<Index, Rows<float>> Read,
            detail::ProbeObserver<C, B, A> Observer = detail::NoOpCallback>
  void forward_in_parts(StatesView states, std::span<const Token> tokens, Rows<float> logits,
                        Read read, const Batch& batch = {}, Observer observe = {}) {
    const detail::Sequences sequences = validate_call(states, tokens, batch);
    detail::check_rows(backend(), "logits", logits, detail::max<Index>(logits.rows, 1), C::vocab);
    const auto read_output = [&](const detail::MicroBatch& micro_batch, const auto& plan,
                                 Rows<T> h) {
      backbone_.apply_final_norm(states, plan, h, h);
      for (Index first = 0; first < h.rows; first += logits.rows) {
        const Rows<float> logits_slice = logits.slice(0, detail::min(logits.rows, h.rows - first));
        backbone_.apply_head(h.slice(first, logits_slice.rows), logits_slice);
        read(micro_batch.first_token + first, logits_slice);
      }
    };
    run(states, tokens, sequences, read_output, std::move(observe));
  }

  /// Continues `states` with `tokens`, and writes the logits after each sequence's last unmasked
  /// token to `logits`, [sequences, vocab]. They are 0 for a sequence that has none.
  void prefill(StatesView states, std::span<const Token> tokens, Rows<float> logits,
               const Batch& batch = {}) {
    const detail::Sequences sequences = validate_call(states, tokens, batch);
    detail::check_rows(backend(), "logits", logits, sequences.size(), C::vocab);
    const auto read_output = [&](const detail::MicroBatch& micro_batch, const auto& plan,
                                 Rows<T> h) {
      const Rows<T> last_rows = backbone_.get_last_rows(micro_batch.sequence_count);
      backend().run(detail::fuse_ops(
          detail::GatherLastRows<T, C::hidden>{plan.branch[0].segments, plan.mask,
                                               micro_batch.starts_sequence(), h, last_rows},
          Backbone::make_residual_store(states, plan, h)));
      if (micro_batch.ends_sequence()) {
        compute_logits(last_rows,
                       logits.slice(micro_batch.first_sequence, micro_batch.sequence_count));
      }
    };
    run<detail::OutputRows::last>(states, tokens, sequences, read_output);
  }

  /// Writes the logits after the last token of `state`, [1, vocab], and does not advance it. They
  /// are 0 if it has no token.
  void recompute_logits(State<C, B>& state, Rows<float> logits) {
    detail::check_rows(backend(), "logits", logits, 1, C::vocab);
    [[maybe_unused]] const auto guard = backend().enter();
    const float* residual = StatesView(state).get_generation_states()[0].last_residual;
    const Rows<T> last_rows = backbone_.get_last_rows(1);
    backend().run(detail::CopyRows<T, C::hidden, float>{{residual, 1, C::hidden}, last_rows});
    compute_logits(last_rows, logits);
  }

  /// Advances each state by one of `tokens`, and writes `logits`, [tokens, vocab]. If
  /// `state_indices` is not empty, only those states advance, in that order.
  void decode(StatesView states, std::span<const Token> tokens, Rows<float> logits,
              std::span<const int> state_indices = {}) {
    const Index token_count =
        state_indices.empty() ? states.state_count : std::ssize(state_indices);
    if (std::ssize(tokens) != token_count) {
      detail::fail("decode: tokens must have ", token_count, " entries, one per state, got ",
                   tokens.size());
    }
    if constexpr (MaxBatchTokens == 1 && detail::HasSingleTokenBackend<B, C>) {
      if (states.state_count == 1 && state_indices.empty()) {
        detail::check_tokens(tokens, C::vocab);
        detail::check_rows(backend(), "logits", logits, 1, C::vocab);
        return decode_inlined(states, tokens[0], logits.data);
      }
    }
    forward(states, tokens, logits, {.streams = state_indices});
  }

  [[nodiscard]] B& backend() { return backbone_.backend(); }

 private:
  /// As the `step` of a Stack.
  MSGLA_FLATTEN MSGLA_NOINLINE void decode_inlined(StatesView states, Token token, float* logits) {
    static constexpr detail::Sequences single_token{{}, 1, 1};
    auto view = backbone_.make_single_token_view();
    view.run(
        states, single_token,
        [&](const detail::MicroBatch& /*micro_batch*/, Rows<T> h) {
          view.backend().run(
              detail::Embed<T, C::hidden, typename B::Matrix>{&token, view.get_embeddings(), h});
        },
        [&](const detail::MicroBatch& /*micro_batch*/, const auto& plan, Rows<T> h) {
          view.apply_final_norm(states, plan, h, h);
          view.apply_head(h, {logits, 1, C::vocab});
        },
        detail::NoOpCallback{});
  }

  /// Normalizes `residual` in place.
  void compute_logits(Rows<T> residual, Rows<float> logits) {
    backend().run(backbone_.make_final_norm(residual, {}, residual));
    backbone_.apply_head(residual, logits);
  }

  detail::Sequences validate_call(StatesView states, std::span<const Token> tokens,
                                  const Batch& batch) {
    const Index token_count = std::ssize(tokens);
    detail::check_rows(backend(), "tokens", Rows{tokens.data(), token_count, 1}, token_count, 1);
    const detail::Sequences sequences =
        detail::check_batch(backend(), batch, token_count, states.state_count);
    if constexpr (detail::HostBackend<B>) {
      detail::check_tokens(tokens, C::vocab, sequences.get_mask_from(0));
    }
    return sequences;
  }

  template <detail::OutputRows Output = detail::OutputRows::all, class ReadOutput,
            class Observer = detail::NoOpCallback>
  void run(StatesView states, std::span<const Token> tokens, const detail::Sequences& sequences,
           ReadOutput read_output, Observer observe = {}) {
    const auto embed = [&](const detail::MicroBatch& micro_batch, Rows<T> h) {
      backend().run(detail::Embed<T, C::hidden, typename B::Matrix>{
          tokens.data() + micro_batch.first_token, backbone_.get_embeddings(), h});
    };
    backbone_.template run<Output>(states, sequences, embed, read_output, std::move(observe));
  }

  Backbone backbone_;
};

}  // namespace msgla::inline MSGLA_ABI
