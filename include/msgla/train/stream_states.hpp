// The states that a training batch continues, for truncated backpropagation.
#pragma once

#include <cstddef>
#include <optional>

#include "msgla/layer/states_view.hpp"
#include "msgla/ops/backward/initial_state.hpp"
#include "msgla/train/capacity.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Without a value, each sequence has a zero initial state, and its final state is discarded.
template <AnyConfig C, Backend B>
using OptionalStates = std::optional<StatesView<C, B>>;

/// Validates a batch against `capacity` and `states`.
template <AnyConfig C, Backend B>
Sequences check_training_batch(const B& backend, Capacity capacity, Index token_count,
                               const Batch& batch, const OptionalStates<C, B>& states) {
  const int sequence_count = states
                                 ? check_capacity(capacity, token_count, batch, states->state_count)
                                 : check_capacity(capacity, token_count, batch);
  return check_batch(backend, batch, token_count, sequence_count);
}

/// Must precede a training pass on `states`, which inference may have advanced.
template <AnyConfig C, Memory M>
void apply_deferred_updates([[maybe_unused]] Backend auto& backend,
                            [[maybe_unused]] BasicStatesView<C, M> states) {
  if constexpr (M::defers_state_updates) {
    for (int layer = 0; layer < C::depth; ++layer) {
      const PerState<float> state = states.get_layer_state(layer);
      for (int b = 0; b < C::branch_count; ++b) {
        const auto& offsets = state_layout<typename C::LayerConfig>.branch[b];
        backend.run(ApplyDeferredUpdates<C::layer.key_dim, C::layer.value_dim>{
            state + offsets.recurrent_state, state + offsets.deferred_updates,
            C::layer.head_counts[b], states.state_count});
      }
    }
  }
}

/// A copy of states. It allocates on first use, so training from zero states does not pay for it.
template <AnyConfig C, Backend B>
class StatesCopy {
 public:
  explicit StatesCopy(int max_state_count) : max_state_count_(max_state_count) {}

  /// Overwrites the copy with `source`, in order with the backend's other work, and returns it.
  StatesView<C, B> assign(B& backend, StatesView<C, B> source) {
    constexpr std::size_t state_bytes = StatesView<C, B>::state_bytes;
    if (memory_.empty()) memory_ = {state_bytes * to_size(max_state_count_), Uninitialized{}};
    backend.copy(memory_.data(), source.data, state_bytes * to_size(source.state_count));
    return {memory_.data(), source.state_count};
  }

 private:
  int max_state_count_;
  BufferOn<B, std::byte> memory_;
};

}  // namespace msgla::inline MSGLA_ABI::detail
