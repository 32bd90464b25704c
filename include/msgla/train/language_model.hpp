// TrainableModel: the next-token loss of a language model, and its gradients.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "msgla/model/language_model.hpp"
#include "msgla/ops/backward/cross_entropy.hpp"
#include "msgla/ops/backward/embedding.hpp"
#include "msgla/ops/backward/reductions.hpp"
#include "msgla/train/stack.hpp"

namespace msgla::inline MSGLA_ABI {

template <AnyLanguageModelConfig C, TrainingBackend B = Cpu>
class TrainableModel : TrainableStack<C, B> {
  using Stack = TrainableStack<C, B>;
  using T = B::Scalar;
  using Stack::entries;
  static constexpr bool is_fp32 = std::same_as<T, float>;
  static constexpr int logit_stride = detail::round_up(C::vocab, 8);  // tensor cores align rows

 public:
  TrainableModel(Parameters<C, B>& parameters, Capacity capacity, B base_backend = {},
                 Activations activations = Activations::keep)
      : Stack(parameters, capacity, std::move(base_backend), activations), capacity_(capacity) {}

  /// Adds `weight` times the sum of the losses of predicting targets[i] after tokens[i] to the
  /// accumulated loss, and its gradients to the parameters'. `tokens` and `targets` are in host
  /// memory. A negative target has no loss. Masked tokens and their targets are ignored; with
  /// `batch.mask`, the call synchronizes with the backend.
  void accumulate(std::span<const Token> tokens, std::span<const Token> targets, float weight,
                  const Batch& batch = {}) {
    [[maybe_unused]] const auto guard = backend().enter();
    const Index token_count = std::ssize(tokens);
    const Rows<const int> inputs = upload(tokens, targets, batch);
    const Rows<T> h{hidden_rows_.data(), token_count, C::hidden};
    const auto weight_gradients = this->get_saved_batch().get_gradients();
    backend().run(detail::Embed<T, C::hidden, typename B::Matrix>{
        inputs[0], get_matrix(entries.embeddings), h});
    Stack::forward(h, h, batch);

    // The logits' exponentials exist for one slice of rows at a time. Its gradient overwrites h.
    const Rows<const float> head = weight_gradients.values[entries.head];
    for (Index first = 0; first < token_count; first += logit_row_count_) {
      const Rows<T> h_slice =
          h.slice(first, std::min<Index>(logit_row_count_, token_count - first));
      const Rows<T> e{exponentials_.data(), h_slice.rows, C::vocab, logit_stride};
      const detail::TargetLogits<T, C::hidden> shifts{h_slice, head, inputs[1] + first,
                                                      shifts_.data()};
      backend().run(shifts);
      compute_exponentials(h_slice, e);
      backend().run(detail::CrossEntropyBackward<T, C::hidden, C::vocab>{
          shifts, e, weight, losses_.data() + first, factors_.data() + first});
      weight_gradients.backward_linear(entries.head, h_slice, e, h_slice);
    }
    backend().run(detail::ScaleRows<T, C::hidden>{h, factors_.data()});
    backend().run(detail::AccumulateSum{{losses_.data(), 1, token_count}, weight, loss_.data()});

    Stack::backward(h, h);
    backend().run(detail::EmbedBackward<T, C::hidden>{
        inputs[0], inputs.slice(2, 1), h, weight_gradients.gradients[entries.embeddings]});
  }

  /// Returns the accumulated loss and resets it to 0. It synchronizes with the backend.
  double take_loss() {
    double loss = 0;
    backend().copy(&loss, loss_.data(), sizeof loss);
    backend().zero(loss_.data(), sizeof loss);
    backend().wait();
    return loss;
  }

  using Stack::backend;

 private:
  /// Validates a batch, and uploads three rows: the tokens, the targets, and the positions sorted
  /// by token. A masked position gets token 0 and no target.
  Rows<const int> upload(std::span<const Token> tokens, std::span<const Token> targets,
                         const Batch& batch) {
    const std::size_t token_count = tokens.size();
    if (targets.size() != token_count) {
      detail::fail("accumulate: targets must have ", token_count, " entries, one per token, got ",
                   targets.size());
    }
    const int sequence_count = detail::check_capacity(capacity_, std::ssize(tokens), batch);
    detail::check_batch(backend(), batch, std::ssize(tokens), sequence_count);
    std::vector<std::uint8_t> mask(token_count, 1);
    if (!batch.mask.empty()) {
      backend().copy(mask.data(), batch.mask.data(), token_count);
      backend().wait();
    }
    detail::check_tokens(tokens, C::vocab, {mask.data()});

    host_inputs_.resize(3 * token_count);
    const Rows<int> host_inputs{host_inputs_.data(), 3, std::ssize(tokens)};
    for (std::size_t i = 0; i < token_count; ++i) {
      host_inputs[0][i] = mask[i] != 0 ? tokens[i] : 0;
      host_inputs[1][i] = mask[i] != 0 ? targets[i] : -1;
      host_inputs[2][i] = static_cast<int>(i);
      if (host_inputs[1][i] >= C::vocab) {
        detail::fail("target ", targets[i], " at position ", i, " is outside the vocabulary of ",
                     C::vocab);
      }
    }
    std::stable_sort(host_inputs[2], host_inputs[3], [&](int a, int b) {
      return host_inputs_[detail::to_size(a)] < host_inputs_[detail::to_size(b)];
    });
    backend().copy(inputs_.data(), host_inputs_.data(), std::span(host_inputs_).size_bytes());
    return {inputs_.data(), 3, host_inputs.cols};
  }

  /// e = exp(h W^T - shift)
  void compute_exponentials(Rows<const T> h, Rows<T> e) {
    detail::ExpEpilogue<C::vocab> epilogue{shifts_.data(), {logits_.data(), h.rows, C::vocab}};
    if constexpr (is_fp32) epilogue.accumulators = e;
    if constexpr (B::has_fp8) {
      const typename B::Fp8Rows x(head_scratch_.data(), h.rows, C::hidden);
      const auto head = entries.head.template get_matrix<typename B::Fp8Matrix>(
          this->get_saved_batch().get_weights());
      backend().run(typename B::template QuantizeRows<C::hidden>{h, x});
      backend().gemm_fp8(x, head.get_blocks(), e, epilogue);
    } else {
      backend().gemm(
          detail::make_gemm_group(detail::GemmArgsFor<B>{h, get_matrix(entries.head), e}),
          epilogue);
    }
  }

  auto get_matrix(const detail::WeightEntry& entry) {
    return entry.get_matrix<typename B::Matrix>(this->get_saved_batch().get_weights());
  }

  Capacity capacity_;
  int logit_row_count_ = std::min(
      capacity_.tokens, std::max(detail::Training<B>::max_logit_count / C::vocab / 128, 1) * 128);
  std::vector<int> host_inputs_;
  BufferOn<B, int> inputs_{std::size_t{3} * detail::to_size(capacity_.tokens)};
  BufferOn<B> hidden_rows_{std::size_t{C::hidden} * detail::to_size(capacity_.tokens)};
  BufferOn<B> exponentials_{std::size_t{logit_stride} * detail::to_size(logit_row_count_)};
  /// For a GEMM that cannot fuse its epilogue.
  BufferOn<B, float> logits_{is_fp32 || B::has_fp8 ? 0 : exponentials_.size()};
  BufferOn<B> head_scratch_{B::has_fp8 ? std::size_t{C::hidden} *
                                             detail::to_size(detail::round_up(logit_row_count_, 8))
                                       : 0};
  BufferOn<B, float> shifts_{detail::to_size(logit_row_count_)};
  BufferOn<B, float> factors_{detail::to_size(capacity_.tokens)};
  BufferOn<B, float> losses_{detail::to_size(capacity_.tokens)};
  BufferOn<B, double> loss_{1};
};

}  // namespace msgla::inline MSGLA_ABI
