// What the trainable layer and models have in common: one batch's plan and workspace, kept from its
// forward pass to its backward pass.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "msgla/train/capacity.hpp"
#include "msgla/train/parameters.hpp"
#include "msgla/train/stream_states.hpp"
#include "msgla/train/workspace.hpp"

namespace msgla::inline MSGLA_ABI::detail {

template <AnyConfig C, TrainingBackend B>
class SavedBatch {
  using T = B::Scalar;
  using Workspace = BatchWorkspace<typename C::LayerConfig, B>;
  using Regions = Workspace::Regions;

 public:
  using States = OptionalStates<C, B>;

  SavedBatch(Parameters<C, B>& parameters, Capacity capacity, B backend)
      : parameters_(&parameters),
        capacity_(validate_capacity(capacity)),
        backend_(std::move(backend)) {
    workspace_.set_memory(memory_.data());
    workspace_.write_constants(backend_);
    backend_.wait();
  }

  /// Plans a batch that continues `states`, and saves a copy of them. The plan's tables go into one
  /// layer's saved `activations`.
  void start(const States& states, Index token_count, Batch batch, const Regions& regions,
             std::byte* activations) {
    const int sequence_count =
        check_training_batch<C, B>(backend_, capacity_, token_count, batch, states).size();
    if (!batch.mask.empty()) {
      backend_.copy(mask_.data(), batch.mask.data(), batch.mask.size());
      batch.mask = mask_.span().first(batch.mask.size());
    }
    initial_states_.reset();
    PerState<PoolingCursor> cursors;
    if (states) {
      apply_deferred_updates(backend_, *states);
      initial_states_ = initial_copy_.assign(backend_, *states);
      cursors = states->get_cursors();
    }
    workspace_.start(backend_, {batch, token_count, sequence_count}, cursors, regions, activations);
    has_activations_ = true;
  }

  /// Must precede each layer's forward pass.
  void clear_state(const Workspace::Pass& pass) const { workspace_.clear_state(pass); }

  /// Must start a backward pass, which consumes the saved activations.
  void begin_backward() {
    check_has_activations();
    has_activations_ = false;
  }

  void check_has_activations() const {
    if (!has_activations_) fail("each backward pass needs a forward pass before it");
  }

  void run_layer_backward(const Workspace::Pass& pass, const WeightGradients<B>& weight_gradients,
                          Rows<const T> x, Rows<const T> dy, Rows<T> dx) {
    workspace_.run_layer_backward(pass, weight_gradients, x, dy, dx);
  }

  [[nodiscard]] WeightGradients<B> get_gradients() {
    return {backend_, get_weights(), parameters_->values().get_view(),
            parameters_->gradients().get_view()};
  }

  [[nodiscard]] const std::byte* get_weights() const { return parameters_->weights().data; }
  [[nodiscard]] PerState<float> get_layer_state(const States& states, int layer) const {
    return states ? states->get_layer_state(layer) : workspace_.get_state();
  }

  /// The states before the forward pass, for a backward pass to read.
  [[nodiscard]] const States& get_initial_states() const { return initial_states_; }

  /// A copy of those, for a repeated forward pass to advance.
  States copy_initial_states() {
    if (!initial_states_) return {};
    return recomputed_copy_.assign(backend_, *initial_states_);
  }

  [[nodiscard]] const Plan<C::branch_count>& get_plan() const { return workspace_.get_plan(); }
  [[nodiscard]] Training<B>& backend() { return backend_; }

 private:
  Parameters<C, B>* parameters_;
  Capacity capacity_;
  Training<B> backend_;
  Workspace workspace_{capacity_.tokens, capacity_.sequences};
  BufferOn<B, std::byte> memory_{workspace_.bytes()};
  BufferOn<B, std::uint8_t> mask_{static_cast<std::size_t>(capacity_.tokens)};
  StatesCopy<C, B> initial_copy_{capacity_.sequences};
  StatesCopy<C, B> recomputed_copy_{capacity_.sequences};
  States initial_states_;
  bool has_activations_ = false;
};

/// A plan points into its owner's buffers, so the owner is movable but not copyable.
struct MoveOnly {
  MoveOnly() = default;
  MoveOnly(const MoveOnly&) = delete;
  MoveOnly(MoveOnly&&) = default;
  MoveOnly& operator=(const MoveOnly&) = delete;
  MoveOnly& operator=(MoveOnly&&) = default;
  ~MoveOnly() = default;
};

}  // namespace msgla::inline MSGLA_ABI::detail
