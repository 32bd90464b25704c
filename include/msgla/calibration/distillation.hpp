// The gradients of a language model's KL divergence from a teacher of the same config, on the CPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "msgla/backend/cpu/training.hpp"
#include "msgla/model/language_model.hpp"
#include "msgla/train/stack.hpp"

namespace msgla::inline MSGLA_ABI::detail {

template <AnyLanguageModelConfig C>
class Distillation : TrainableStack<C, Cpu> {
  using Stack = TrainableStack<C, Cpu>;
  using Stack::entries;

 public:
  /// `student` and `teacher` must outlive it. A window has `window_size` tokens.
  Distillation(Parameters<C>& student, WeightsView<C> teacher, int window_size, const Cpu& backend)
      : Stack(student, {1, window_size}, backend),
        teacher_(teacher, backend),
        hidden_rows_(to_size(window_size) * C::hidden),
        logits_(to_size(window_size) * C::vocab),
        teacher_logits_(logits_.size()) {}

  /// Adds the gradients of the divergence, summed over the tokens of `window`, from a zero state.
  void accumulate(std::span<const Token> window) {
    const Index token_count = std::ssize(window);
    const Rows<float> h{hidden_rows_.data(), token_count, C::hidden};
    const Rows<float> logits{logits_.data(), token_count, C::vocab};
    const Rows<float> teacher_logits{teacher_logits_.data(), token_count, C::vocab};
    teacher_state_.reset();
    teacher_.forward(teacher_state_, window, teacher_logits);

    [[maybe_unused]] const auto guard = this->backend().enter();
    const auto weight_gradients = this->get_saved_batch().get_gradients();
    const Token* tokens = window.data();
    for (Index t = 0; t < token_count; ++t) {
      std::copy_n(weight_gradients.values[entries.embeddings][tokens[t]], C::hidden, h[t]);
    }
    Stack::forward(h, h);
    multiply(this->backend(), h,
             entries.head.template get_matrix<Cpu::Matrix>(this->get_saved_batch().get_weights()),
             logits, nullptr);
    for (Index t = 0; t < token_count; ++t) {
      apply_softmax(logits, t) -= apply_softmax(teacher_logits, t);
    }
    weight_gradients.backward_linear(entries.head, Rows<const float>(h), Rows<const float>(logits),
                                     h);
    Stack::backward(h, h);
    for (Index t = 0; t < token_count; ++t) {
      float* gradient = weight_gradients.gradients[entries.embeddings][tokens[t]];
      std::transform(h[t], h[t] + C::hidden, gradient, gradient, std::plus{});
    }
  }

 private:
  static Eigen::Map<Eigen::ArrayXf> apply_softmax(Rows<float> logits, Index row) {
    Eigen::Map<Eigen::ArrayXf> values(logits[row], C::vocab);
    values = (values - values.maxCoeff()).exp();
    values /= values.sum();
    return values;
  }

  LanguageModel<C> teacher_;
  State<C> teacher_state_;
  std::vector<float> hidden_rows_;
  std::vector<float> logits_;
  std::vector<float> teacher_logits_;
};

}  // namespace msgla::inline MSGLA_ABI::detail
