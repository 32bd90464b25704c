// LayerView: runs a layer in a workspace and on a backend that the caller owns.
#pragma once

#include <cstddef>
#include <span>

#include "msgla/core/buffer_check.hpp"
#include "msgla/layer/forward.hpp"
#include "msgla/layer/probe.hpp"
#include "msgla/layer/row_runner.hpp"
#include "msgla/layer/weights.hpp"

namespace msgla::inline MSGLA_ABI {

template <AnyLayerConfig C, Backend B, Algorithm A, int MaxBatchTokens>
class Layer;

/// `forward` and `step` are in row_runner.hpp. No call allocates, and the workspace holds nothing
/// between calls.
template <AnyLayerConfig C, Backend B = Cpu, Algorithm A = Chunkwise<>>
class LayerView : public detail::RowRunner<LayerView<C, B, A>, C, B, A> {
  using Runner = detail::RowRunner<LayerView, C, B, A>;
  friend Runner;
  template <AnyLayerConfig, Backend, Algorithm>
  friend class LayerView;
  template <AnyLayerConfig, Backend, Algorithm, int>
  friend class Layer;

 public:
  using Scalar = Runner::Scalar;

  /// The backend's preferred micro-batch size, which a Layer has by default.
  static constexpr int default_max_batch_tokens = B::get_max_batch_tokens(C::hidden, A{});

  /// For micro-batches of `max_batch_tokens` tokens, at least 1. A call may have more.
  static constexpr std::size_t get_workspace_bytes(int max_batch_tokens) {
    return make_layout(max_batch_tokens).bytes;
  }

  /// `workspace` has at least `get_workspace_bytes(max_batch_tokens)`, aligned to
  /// `B::Memory::alignment`, and may be uninitialized. It, `weights` and `backend` must outlive the
  /// view.
  LayerView(WeightsView<C, B> weights, int max_batch_tokens, std::span<std::byte> workspace,
            B& backend)
      : LayerView(weights, make_layout(max_batch_tokens), workspace.data(), backend) {
    constexpr std::size_t weight_bytes = WeightsView<C, B>::bytes;
    detail::check_buffer(backend, "LayerView: weights", {weights.data, weight_bytes}, weight_bytes);
    detail::check_buffer(backend, "LayerView: workspace", workspace, layout_.bytes);
  }

  [[nodiscard]] B& backend() { return *backend_; }

 private:
  struct Layout {
    int max_batch_tokens;
    detail::LayerScratch<C, B> regions;
    std::size_t bytes;
  };

  static constexpr Layout make_layout(int max_batch_tokens) {
    if (max_batch_tokens < 1) {
      detail::fail("LayerView: max_batch_tokens must be at least 1, got ", max_batch_tokens);
    }
    detail::Arena<typename B::Memory> arena;
    return {max_batch_tokens, {arena, max_batch_tokens, A{}}, arena.bytes()};
  }

  LayerView(WeightsView<C, B> weights, const Layout& layout, std::byte* workspace, B& backend)
      : weights_(weights.data), layout_(layout), workspace_(workspace), backend_(&backend) {}

  template <class Observer>
  void run(StatesView<C, B> states, Rows<const Scalar> x, Rows<Scalar> y,
           const detail::Sequences& sequences, Observer observe) {
    const auto run_micro_batch = [&](const detail::MicroBatch& micro_batch,
                                     const detail::Plan<C::branch_count>& plan) {
      if (micro_batch.token_count == 0) return;
      const detail::LayerPass<C, B, A> pass{*backend_,
                                            plan,
                                            detail::weight_layout<C, B>.layer,
                                            weights_,
                                            states.get_layer_state(0),
                                            layout_.regions,
                                            workspace_};
      pass(micro_batch.slice(x), micro_batch.slice(y));
      observe(Probe<C, B, A>{pass, 0, micro_batch.first_token});
    };
    detail::for_each_plan(*backend_, sequences, states.get_cursors(), layout_.max_batch_tokens,
                          layout_.regions, workspace_, run_micro_batch);
  }

  /// Runs in the first bytes of the workspace.
  void run_single_token(StatesView<C, B> states, Rows<const Scalar> x, Rows<Scalar> y,
                        const detail::Sequences& sequences) {
    using View = LayerView<C, detail::SingleToken<B, C>, Recurrent>;
    static constexpr auto layout = View::make_layout(1);
    detail::SingleToken<B, C> backend;
    View({weights_}, layout, workspace_, backend)
        .run(states, x, y, sequences, detail::NoOpCallback{});
  }

  const std::byte* weights_;
  Layout layout_;
  std::byte* workspace_;
  B* backend_;
};

}  // namespace msgla::inline MSGLA_ABI
