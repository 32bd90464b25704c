// Layer: runs a Multi-Scale Gated Linear Attention layer, on one thread at a time.
#pragma once

#include <cstddef>
#include <utility>

#include "msgla/layer/layer_view.hpp"

namespace msgla::inline MSGLA_ABI {

/// Owns the backend and the workspace of a LayerView, for micro-batches of `MaxBatchTokens` tokens.
/// `forward` and `step` are in row_runner.hpp.
template <AnyLayerConfig C, Backend B = Cpu, Algorithm A = Chunkwise<>,
          int MaxBatchTokens = LayerView<C, B, A>::default_max_batch_tokens>
class Layer : public detail::RowRunner<Layer<C, B, A, MaxBatchTokens>, C, B, A> {
  using Runner = detail::RowRunner<Layer, C, B, A>;
  using View = LayerView<C, B, A>;
  friend Runner;

  static_assert(MaxBatchTokens > 0, "msgla: MaxBatchTokens must be at least 1");
  static constexpr auto layout = View::make_layout(detail::max(MaxBatchTokens, 1));

 public:
  using Scalar = Runner::Scalar;
  static constexpr std::size_t scratch_bytes = layout.bytes;

  /// `weights` must outlive the layer.
  explicit Layer(WeightsView<C, B> weights, B backend = {})
      : weights_(weights), backend_(std::move(backend)) {}

  [[nodiscard]] B& backend() { return backend_; }

 private:
  template <class Observer>
  void run(StatesView<C, B> states, Rows<const Scalar> x, Rows<Scalar> y,
           const detail::Sequences& sequences, Observer observe) {
    View(weights_, layout, workspace_.data(), backend_)
        .run(states, x, y, sequences, std::move(observe));
  }

  void run_single_token(StatesView<C, B> states, Rows<const Scalar> x, Rows<Scalar> y,
                        const detail::Sequences& sequences) {
    View(weights_, layout, workspace_.data(), backend_).run_single_token(states, x, y, sequences);
  }

  detail::Storage<scratch_bytes, typename B::Memory> workspace_;
  WeightsView<C, B> weights_;
  B backend_;
};

}  // namespace msgla::inline MSGLA_ABI
