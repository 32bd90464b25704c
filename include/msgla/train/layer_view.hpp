// TrainableLayerView: a layer's forward and backward passes, in memory that the caller owns.
#pragma once

#include <cstddef>
#include <span>
#include <type_traits>

#include "msgla/layer/mutable_weights_view.hpp"
#include "msgla/train/stream_states.hpp"
#include "msgla/train/workspace.hpp"

namespace msgla::inline MSGLA_ABI {
namespace detail {

template <AnyLayerConfig C, Backend B, class T = B::Scalar>
void check_forward_rows(const B& backend, Rows<const T> x, Rows<T> y) {
  check_rows(backend, "x", x, x.rows, C::hidden);
  check_rows(backend, "y", y, x.rows, C::hidden);
  if (overlaps<T>(x, y)) fail("y overlaps x, which the backward pass needs");
}

template <AnyLayerConfig C, Backend B, class T = B::Scalar>
void check_backward_rows(const B& backend, Index token_count, Rows<const T> x, Rows<const T> dy,
                         Rows<T> dx) {
  check_rows(backend, "x", x, token_count, C::hidden);
  check_rows(backend, "dy", dy, token_count, C::hidden);
  check_rows(backend, "dx", dx, token_count, C::hidden);
  check_no_partial_overlap<T>(x, dx);
}

}  // namespace detail

/// `forward` saves its activations, and `backward` only reads them. They hold no address, so the
/// caller may move them, and run `backward` any number of times, in any view of equal capacity.
template <AnyLayerConfig C, TrainingBackend B = Cpu>
class TrainableLayerView {
  using OptionalStates = detail::OptionalStates<C, B>;

 public:
  using Scalar = B::Scalar;

  static std::size_t get_activation_bytes(Capacity capacity) {
    return Layout(capacity).activations.bytes();
  }

  static std::size_t get_workspace_bytes(Capacity capacity) {
    return Layout(capacity).workspace.bytes();
  }

  /// `activations` and `workspace` have at least the sizes above, are aligned to
  /// `B::Memory::alignment`, and may be uninitialized. The workspace holds nothing between calls.
  /// All memory and `backend` must outlive the view.
  TrainableLayerView(const MutableWeightsView<C, B>& weights, Capacity capacity,
                     std::span<std::byte> activations, std::span<std::byte> workspace,
                     Training<B>& backend)
      : weights_(WeightsView<C, B>(weights).data),
        layout_(capacity),
        activations_(activations.data()),
        workspace_(workspace.data()),
        backend_(&backend) {
    detail::check_buffer(backend, "TrainableLayerView: activations", activations,
                         layout_.activations.bytes());
    detail::check_buffer(backend, "TrainableLayerView: workspace", workspace,
                         layout_.workspace.bytes());
    layout_.batch.set_memory(layout_.batch_memory.resolve(workspace_));
  }

  /// `x` and `y` are [tokens, hidden], and must not overlap. Each sequence has a zero initial
  /// state.
  void forward(Rows<const Scalar> x, Rows<Scalar> y, const Batch& batch = {}) {
    run_forward({}, x, y, batch);
  }

  /// Sequence i continues and advances state i. `backward` needs a copy of `states` from before.
  void forward(StatesView<C, B> states, Rows<const Scalar> x, Rows<Scalar> y,
               const Batch& batch = {}) {
    run_forward(states, x, y, batch);
  }

  /// Writes `dx`, and overwrites `gradients`: for each of `Weights::tensors()`, its row-major
  /// gradient in the backend's memory. `T` is float or Scalar. The weights, `x` and `batch` must be
  /// those of `forward`. `dy` and `dx` are [tokens, hidden], and `dx` may be `x` or `dy`.
  /// If `forward` had states, `initial_states` are their values before it, and are only read.
  template <detail::TensorElement<B> T = float>
  void backward(Rows<const Scalar> x, Rows<const Scalar> dy, Rows<Scalar> dx,
                std::span<const std::span<std::type_identity_t<T>>> gradients,
                const Batch& batch = {}, const OptionalStates& initial_states = {}) {
    detail::check_backward_rows<C>(*backend_, x.rows, x, dy, dx);
    detail::check_tensors<C, B>(*backend_, "gradients", gradients);
    const detail::Sequences sequences = check_batch(initial_states, x.rows, batch);
    [[maybe_unused]] const auto guard = backend_->enter();
    const detail::Fp32View<Scalar, float> sums{layout_.gradients.resolve(workspace_)};
    const auto cursors =
        initial_states
            ? layout_.batch.copy_cursors(*backend_, initial_states->get_cursors(), sequences.size())
            : Cursors{};
    compute_gradients(plan_batch(sequences, cursors, initial_states), x, dy, dx, sums);
    detail::copy_tensors<C, B>(*backend_, gradients,
                               [&](auto& op, const auto& entry, const auto& location, auto tensor) {
                                 const float* values = sums[entry].data;
                                 op.add(location.resolve(values), tensor, location.size);
                               });
  }

 private:
  using BatchWorkspace = detail::BatchWorkspace<C, B>;
  using Pass = BatchWorkspace::Pass;
  using Cursors = detail::PerState<detail::PoolingCursor>;

  struct Layout {
    Capacity capacity;
    detail::Arena<typename B::Memory> activations;
    BatchWorkspace::Regions regions{activations, capacity.tokens, Chunkwise<>{},
                                    capacity.sequences};
    BatchWorkspace batch{capacity.tokens, capacity.sequences};

    detail::Arena<typename B::Memory> workspace;
    detail::Region<std::byte> tables =
        workspace.template allocate<std::byte>(regions.logits.offset);
    detail::Region<std::byte> batch_memory = workspace.template allocate<std::byte>(batch.bytes());
    detail::Region<float> gradients = workspace.template allocate<float>(Tensors<C, B>::size);

    explicit Layout(Capacity limits) : capacity(detail::validate_capacity(limits)) {}
  };

  [[nodiscard]] detail::Sequences check_batch(const OptionalStates& states, Index token_count,
                                              const Batch& batch) const {
    return detail::check_training_batch<C, B>(*backend_, layout_.capacity, token_count, batch,
                                              states);
  }

  void run_forward(const OptionalStates& states, Rows<const Scalar> x, Rows<Scalar> y,
                   const Batch& batch) {
    detail::check_forward_rows<C>(*backend_, x, y);
    const detail::Sequences sequences = check_batch(states, x.rows, batch);
    [[maybe_unused]] const auto guard = backend_->enter();
    if (states) detail::apply_deferred_updates(*backend_, *states);
    const Pass pass = plan_batch(sequences, states ? states->get_cursors() : Cursors{}, states);
    layout_.batch.clear_state(pass);
    pass(x, y);
  }

  /// Each pass plans its batch again, into the workspace: a plan holds addresses.
  Pass plan_batch(const detail::Sequences& sequences, Cursors cursors,
                  const OptionalStates& states) {
    layout_.batch.start(*backend_, sequences, cursors, layout_.regions,
                        layout_.tables.resolve(workspace_));
    return {*backend_,
            layout_.batch.get_plan(),
            detail::weight_layout<C, Training<B>>.layer,
            weights_,
            states ? states->get_layer_state(0) : layout_.batch.get_state(),
            layout_.regions,
            activations_};
  }

  void compute_gradients(const Pass& pass, Rows<const Scalar> x, Rows<const Scalar> dy,
                         Rows<Scalar> dx, detail::Fp32View<Scalar, float> gradients) {
    layout_.batch.write_constants(*backend_);
    backend_->zero(gradients.data, sizeof(float) * Tensors<C, B>::size);
    const float* values = detail::Region<float>{detail::values_offset<C, B>}.resolve(weights_);
    layout_.batch.run_layer_backward(pass, {*backend_, weights_, {values}, gradients}, x, dy, dx);
  }

  const std::byte* weights_;
  Layout layout_;
  std::byte* activations_;
  std::byte* workspace_;
  Training<B>* backend_;
};

}  // namespace msgla::inline MSGLA_ABI
