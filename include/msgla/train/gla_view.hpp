// TrainableGlaView: the operator's forward and backward passes, in memory that the caller owns.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "msgla/modules/gla_view.hpp"
#include "msgla/train/capacity.hpp"

namespace msgla::inline MSGLA_ABI {

/// The gradients of GlaInputs, with the same shapes. They must not overlap the inputs, `d_out` or
/// each other.
template <class T>
struct GlaInputGradients {
  Rows<T> q, k, v, log_gate;
};

template <int KeyDim, int ValueDim, TrainingBackend B>
class TrainableGla;

/// `forward` saves its activations, and `backward` only reads them. They hold no address, so the
/// caller may move them, and run `backward` any number of times, in any view of equal sizes.
template <int KeyDim, int ValueDim, TrainingBackend B = Cpu>
class TrainableGlaView : GlaView<KeyDim, ValueDim, Training<B>> {
  using Base = GlaView<KeyDim, ValueDim, Training<B>>;
  friend class TrainableGla<KeyDim, ValueDim, B>;

 public:
  using Base::get_state_size;
  using Base::scale;
  using typename Base::Inputs;
  using typename Base::Scalar;

  static std::size_t get_activation_bytes(GlaSizes sizes) {
    return Training<B>::template get_gla_scratch_bytes<KeyDim>(Base::get_capacity(sizes),
                                                               Chunkwise<>{});
  }

  static std::size_t get_workspace_bytes(GlaSizes sizes) {
    return Base::get_segment_bytes(sizes) +
           Training<B>::template get_gla_backward_bytes<KeyDim>(Base::get_capacity(sizes));
  }

  /// Each batch must fit one micro-batch of `sizes`. `activations` and `workspace` have at least
  /// the sizes above, are aligned to `B::Memory::alignment`, and may be uninitialized. They and
  /// `backend` must outlive the view.
  TrainableGlaView(GlaSizes sizes, std::span<std::byte> activations, std::span<std::byte> workspace,
                   Training<B>& backend)
      : Base(sizes, backend) {
    detail::check_buffer(backend, "TrainableGlaView: activations", activations,
                         get_activation_bytes(sizes));
    detail::check_buffer(backend, "TrainableGlaView: workspace", workspace,
                         get_workspace_bytes(sizes));
    this->segments_ = detail::Region<detail::Segment>{}.resolve(workspace.data());
    this->scratch_ = activations.data();
    backward_scratch_ = workspace.data() + Base::get_segment_bytes(sizes);
  }

  /// As that of a GlaView, but `batch` may have only offsets.
  void forward(const Inputs& in, std::span<float> states, Rows<Scalar> out,
               const Batch& batch = {}) {
    check_capacity(in.q.rows, states, batch);
    Base::forward(in, states, out, batch);
  }

  /// `in`, `batch` and `scale` must be those of `forward`, and `d_out` is [tokens, heads *
  /// ValueDim]. `d_states` has the gradients of the final states on input, and those of the initial
  /// states on output.
  void backward(const Inputs& in, Rows<const Scalar> d_out, std::span<float> d_states,
                const GlaInputGradients<Scalar>& d_in, const Batch& batch = {}) {
    const int state_count = validate_backward(in, d_out, d_states, d_in, in.q.rows);
    check_capacity(in.q.rows, d_states, batch);
    const detail::Sequences sequences = Base::validate_batch(batch, in.q.rows, state_count);
    [[maybe_unused]] const auto guard = this->backend_->enter();
    this->plan_unpooled(detail::MicroBatch::from_sequences(sequences));
    run_backward(in, d_out, d_states, d_in);
  }

 private:
  void forward_pooled(const Inputs& in, std::span<float> states, Rows<Scalar> out,
                      const PooledRows& rows) {
    Base::forward(in, states, out, rows);
  }

  void check_capacity(Index token_count, std::span<float> states, const Batch& batch) const {
    const GlaSizes sizes = this->sizes_;
    const Index state_count = detail::ceil_div(std::ssize(states), get_state_size(sizes));
    if (state_count > sizes.max_sequence_count) {
      detail::fail("TrainableGla: states must hold at most ", sizes.max_sequence_count,
                   " states, got ", state_count);
    }
    detail::check_capacity({sizes.max_sequence_count, sizes.max_batch_tokens}, token_count, batch);
  }

  /// Returns the number of states.
  [[nodiscard]] int validate_backward(const Inputs& in, Rows<const Scalar> d_out,
                                      std::span<float> d_states,
                                      const GlaInputGradients<Scalar>& d_in,
                                      Index row_count) const {
    const int state_count = this->validate_shapes(in, d_states, d_out, row_count);
    static_cast<void>(
        this->validate_shapes({d_in.q, d_in.k, d_in.v, d_in.log_gate}, d_states, d_out, row_count));
    const std::array<Rows<const Scalar>, 9> views{d_in.q, d_in.k, d_in.v,      d_in.log_gate, in.q,
                                                  in.k,   in.v,   in.log_gate, d_out};
    for (std::size_t output = 0; output < 4; ++output) {
      for (std::size_t other = output + 1; other < views.size(); ++other) {
        if (detail::overlaps(views[output], views[other])) {
          detail::fail("a gradient overlaps an input or another gradient");
        }
      }
    }
    return state_count;
  }

  /// On the rows of `plan_`.
  void run_backward(const Inputs& in, Rows<const Scalar> d_out, std::span<float> d_states,
                    const GlaInputGradients<Scalar>& d_in) {
    const auto attention = this->make_attention(in, d_states, {});
    const detail::PerBranch<detail::GlaGradients<Scalar>, 1> gradients{
        {{d_out, attention.branch[0].state, d_in.q, d_in.k, d_in.v, d_in.log_gate}}};
    this->backend_->attend_backward(attention, gradients, backward_scratch_);
  }

  std::byte* backward_scratch_ = nullptr;
};

}  // namespace msgla::inline MSGLA_ABI
