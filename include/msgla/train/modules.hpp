// The standalone modules, with their backward passes.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "msgla/modules/schedule.hpp"
#include "msgla/train/gla_view.hpp"
#include "msgla/train/saved_batch.hpp"

namespace msgla::inline MSGLA_ABI {

/// Owns the backend and the memory of a TrainableGlaView, and keeps the plan of a forward pass for
/// its backward pass.
template <int KeyDim, int ValueDim, TrainingBackend B = Cpu>
class TrainableGla : detail::MoveOnly {
  using View = TrainableGlaView<KeyDim, ValueDim, B>;

 public:
  using Scalar = B::Scalar;
  using Inputs = GlaInputs<Scalar>;

  TrainableGla(int head_count, Capacity capacity, B base_backend = {})
      : sizes_{head_count, detail::validate_capacity(capacity).tokens, capacity.sequences},
        backend_(std::move(base_backend)) {}

  /// The number of floats in one sequence's state.
  [[nodiscard]] Index state_size() const { return View::get_state_size(sizes_); }

  void forward(const Inputs& in, std::span<float> states, Rows<Scalar> out,
               const Batch& batch = {}) {
    View view = make_view();
    view.forward(in, states, out, batch);
    plan_ = view.plan_;
    state_count_ = static_cast<int>(std::ssize(states) / state_size());
  }

  void forward(const Inputs& in, std::span<float> states, Rows<Scalar> out,
               const PooledRows& rows) {
    make_view().forward_pooled(in, states, out, rows);
    plan_ = rows.plan;
    state_count_ = rows.state_count;
  }

  /// As that of the view, for the batch or the pooled rows of the last `forward`.
  void backward(const Inputs& in, Rows<const Scalar> d_out, std::span<float> d_states,
                const GlaInputGradients<Scalar>& d_in) {
    if (state_count_ == 0) detail::fail("a backward pass needs a forward pass before it");
    const int row_count = plan_.branch[0].row_count;
    View view = make_view();
    const int state_count = view.validate_backward(in, d_out, d_states, d_in, row_count);
    if (state_count != state_count_) {
      detail::fail("TrainableGla: d_states must hold ", state_count_, " states, got ", state_count);
    }
    if (row_count == 0) return;
    [[maybe_unused]] const auto guard = backend_.enter();
    view.plan_ = plan_;
    view.run_backward(in, d_out, d_states, d_in);
  }

  [[nodiscard]] Training<B>& backend() { return backend_; }

 private:
  View make_view() { return {sizes_, activations_.span(), workspace_.span(), backend_}; }

  GlaSizes sizes_;
  Training<B> backend_;
  BufferOn<B, std::byte> activations_{View::get_activation_bytes(sizes_)};
  BufferOn<B, std::byte> workspace_{View::get_workspace_bytes(sizes_)};
  detail::Plan<1> plan_{};  // of the last forward pass
  int state_count_ = 0;     // likewise
};

/// A Schedule whose sequences have a zero initial state in each batch. A device does not write the
/// unused rows of each `dy`, so zero them first if a GEMM will read them.
template <AnyLayerConfig C, Backend B = Cpu>
class TrainableSchedule : Schedule<C, B> {
  using Base = Schedule<C, B>;
  static constexpr int N = C::branch_count;
  static constexpr int D = C::hidden;

 public:
  using Base::fuse;
  using Base::hold;
  using Base::max_rows;
  using Base::pool;
  using Base::pooled_rows;
  using Base::rows;
  using typename Base::Scalar;
  template <class T>
  using PerScale = Base::template PerScale<T>;

  explicit TrainableSchedule(Capacity capacity, B backend = {})
      : Base(capacity.tokens, capacity.sequences, std::move(backend)) {}

  /// Resets all sequences, and plans `token_count` tokens. It replaces `advance`.
  void start(Index token_count, const Batch& batch = {}) {
    Base::reset();
    Base::advance(token_count, batch);
  }

  /// From d_pooled[b], [rows(b), hidden], to `dx`, [tokens, hidden].
  void pool_backward(const PerScale<const Scalar>& d_pooled, Rows<Scalar> dx) {
    check_token_rows("dx", dx);
    const auto inputs = detail::make_per_branch<N>(
        [&](int b) { return validate_branch_rows(b, d_pooled[detail::to_size(b)], dx); });
    [[maybe_unused]] const auto guard = this->backend_.enter();
    this->backend_.run(
        detail::PoolBackward<Scalar, D, N, C::layer.pooling>{this->plan_, inputs, {}, nullptr, dx});
  }

  /// From `d_out`, [tokens, hidden], to `dy`, [rows(branch), hidden].
  void hold_backward(int branch, Rows<const Scalar> d_out, Rows<Scalar> dy) {
    check_token_rows("d_out", d_out);
    [[maybe_unused]] const auto guard = this->backend_.enter();
    this->backend_.run(detail::HoldBackward<Scalar, D, 1>{
        this->get_branch_plan(branch), {}, d_out, {{validate_branch_rows(branch, dy, d_out)}}});
  }

  /// From `d_out`, [tokens, hidden], to dy[b], shaped as y[b], and `d_logits`, shaped as `logits`.
  /// `y` and `logits` are the inputs of `fuse`. Without logits, `d_logits` is not used.
  void fuse_backward(const PerScale<const Scalar>& y, Rows<const float> logits,
                     Rows<const Scalar> d_out, const PerScale<Scalar>& dy,
                     Rows<float> d_logits = {}) {
    check_token_rows("d_out", d_out);
    if (logits.data != nullptr) {
      this->check_logits("logits", logits);
      this->check_logits("d_logits", d_logits);
      detail::check_no_partial_overlap<float>(logits, d_logits);
    }
    const auto inputs = detail::make_per_branch<N>([&](int b) {
      return detail::HeldBranch<Scalar>{
          validate_branch_rows(b, y[detail::to_size(b)], dy[detail::to_size(b)]), {}};
    });
    const auto outputs = detail::make_per_branch<N>(
        [&](int b) { return validate_branch_rows(b, dy[detail::to_size(b)], d_out); });
    [[maybe_unused]] const auto guard = this->backend_.enter();
    detail::fuse_backward<D>(this->backend_, this->plan_, inputs, logits, d_logits, d_out, outputs,
                             d_logits);
  }

 private:
  void check_token_rows(const char* name, Rows<const Scalar> view) const {
    detail::check_rows(this->backend_, name, view, this->plan_.token_count, D);
  }

  template <class T>
  [[nodiscard]] Rows<T> validate_branch_rows(int branch, Rows<T> view,
                                             Rows<const Scalar> other) const {
    detail::check_rows(this->backend_, "a branch's matrix", view, rows(branch), D);
    if (detail::overlaps<Scalar>(view, other)) detail::fail("a gradient overlaps an input");
    return view;
  }
};

}  // namespace msgla::inline MSGLA_ABI
