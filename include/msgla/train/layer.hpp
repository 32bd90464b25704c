// TrainableLayer: a layer that saves the activations of a forward pass for its backward pass.
#pragma once

#include <cstddef>
#include <utility>

#include "msgla/train/layer_view.hpp"
#include "msgla/train/saved_batch.hpp"

namespace msgla::inline MSGLA_ABI {

template <AnyLayerConfig C, TrainingBackend B = Cpu>
class TrainableLayer : detail::MoveOnly {
  using Training = detail::Training<B>;
  using OptionalStates = detail::OptionalStates<C, B>;

 public:
  using Scalar = B::Scalar;

  /// `parameters` must outlive the layer.
  TrainableLayer(Parameters<C, B>& parameters, Capacity capacity, B backend = {})
      : batch_(parameters, capacity, std::move(backend)),
        regions_(arena_, capacity.tokens, Chunkwise<>{}, capacity.sequences) {}

  /// `x` and `y` are [tokens, hidden], and must not overlap. Each sequence has a zero initial
  /// state.
  void forward(Rows<const Scalar> x, Rows<Scalar> y, const Batch& batch = {}) {
    run_forward({}, x, y, batch);
  }

  /// Sequence i continues and advances state i, which `backward` treats as a constant: truncated
  /// backpropagation.
  void forward(StatesView<C, B> states, Rows<const Scalar> x, Rows<Scalar> y,
               const Batch& batch = {}) {
    run_forward(states, x, y, batch);
  }

  /// Writes `dx`, and adds to the parameters' gradients. `x` is the input of `forward`; all three
  /// are [tokens, hidden], and `dx` may be `x` or `dy`.
  void backward(Rows<const Scalar> x, Rows<const Scalar> dy, Rows<Scalar> dx) {
    batch_.check_has_activations();
    detail::check_backward_rows<C>(backend(), batch_.get_plan().token_count, x, dy, dx);
    [[maybe_unused]] const auto guard = backend().enter();
    batch_.begin_backward();
    batch_.run_layer_backward(make_pass(batch_.get_initial_states()), batch_.get_gradients(), x, dy,
                              dx);
  }

  [[nodiscard]] B& backend() { return batch_.backend(); }

 private:
  void run_forward(const OptionalStates& states, Rows<const Scalar> x, Rows<Scalar> y,
                   const Batch& batch) {
    detail::check_forward_rows<C>(backend(), x, y);
    [[maybe_unused]] const auto guard = backend().enter();
    batch_.start(states, x.rows, batch, regions_, activations_.data());
    const auto pass = make_pass(states);
    batch_.clear_state(pass);
    pass(x, y);
  }

  detail::LayerPass<C, Training, Chunkwise<>> make_pass(const OptionalStates& states) {
    return {batch_.backend(),
            batch_.get_plan(),
            detail::weight_layout<C, Training>.layer,
            batch_.get_weights(),
            batch_.get_layer_state(states, 0),
            regions_,
            activations_.data()};
  }

  detail::SavedBatch<C, B> batch_;
  detail::Arena<typename B::Memory> arena_;
  detail::LayerScratch<C, Training> regions_;
  BufferOn<B, std::byte> activations_{arena_.bytes()};
};

}  // namespace msgla::inline MSGLA_ABI
