// Stack: a model on feature vectors: its blocks, its final norm, and any Inputs and Outputs.
#pragma once

#include <cstddef>
#include <utility>

#include "msgla/layer/row_runner.hpp"
#include "msgla/model/backbone.hpp"
#include "msgla/ops/rows.hpp"

namespace msgla::inline MSGLA_ABI {

/// `forward` and `step` are in layer/row_runner.hpp.
template <AnyModelConfig C, Backend B = Cpu, Algorithm A = Chunkwise<>,
          int MaxBatchTokens = B::get_max_batch_tokens(C::hidden, A{})>
class Stack : public detail::RowRunner<Stack<C, B, A, MaxBatchTokens>, C, B, A> {
  using Backbone = detail::Backbone<C, B, A, MaxBatchTokens>;
  using Runner = detail::RowRunner<Stack, C, B, A>;
  friend Runner;

 public:
  using Scalar = Runner::Scalar;
  static constexpr std::size_t scratch_bytes = Backbone::scratch_bytes;

  /// `weights` must outlive the stack.
  explicit Stack(WeightsView<C, B> weights, B backend = {})
      : backbone_(weights, std::move(backend)) {}

  [[nodiscard]] B& backend() { return backbone_.backend(); }

 private:
  template <class Observer>
  void run(StatesView<C, B> states, Rows<const Scalar> x, Rows<Scalar> y,
           const detail::Sequences& sequences, Observer observe) {
    run_on(backbone_, states, x, y, sequences, std::move(observe));
  }

  void run_single_token(StatesView<C, B> states, Rows<const Scalar> x, Rows<Scalar> y,
                        const detail::Sequences& sequences) {
    auto view = backbone_.make_single_token_view();
    run_on(view, states, x, y, sequences, detail::NoOpCallback{});
  }

  template <class Observer>
  static void run_on(auto& backbone, StatesView<C, B> states, Rows<const Scalar> x, Rows<Scalar> y,
                     const detail::Sequences& sequences, Observer observe) {
    backbone.run(
        states, sequences,
        [&](const detail::MicroBatch& micro_batch, Rows<Scalar> h) {
          if constexpr (C::model.input_size > 0) {
            backbone.project_input(micro_batch.slice(x), micro_batch.get_mask(), h);
          } else {
            backbone.backend().run(detail::CopyRows<Scalar, C::hidden>{micro_batch.slice(x), h});
          }
        },
        [&](const detail::MicroBatch& micro_batch, const auto& plan, Rows<Scalar> h) {
          if constexpr (C::model.output_size > 0) {
            backbone.apply_final_norm(states, plan, h, h);
            backbone.project_output(h, plan.mask, micro_batch.slice(y));
          } else {
            backbone.apply_final_norm(states, plan, h, micro_batch.slice(y));
          }
        },
        std::move(observe));
  }

  Backbone backbone_;
};

}  // namespace msgla::inline MSGLA_ABI
