// The workspace of a training batch, besides its saved activations. The caller owns the memory.
#pragma once

#include <cstddef>

#include "msgla/ops/backward/initial_state.hpp"
#include "msgla/ops/backward/unused_rows.hpp"
#include "msgla/train/layer_backward.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// For batches of at most `token_count` tokens in `sequence_count` sequences.
template <AnyLayerConfig C, TrainingBackend B>
class BatchWorkspace {
  using T = B::Scalar;
  static constexpr Index state_float_count = state_layout<C>.float_count;

 public:
  using Regions = LayerScratch<C, Training<B>>;
  using Pass = LayerPass<C, Training<B>, Chunkwise<>>;

  BatchWorkspace(int token_count, int sequence_count)
      : regions_(token_count, sequence_count),
        scratch_(arena_.template allocate<std::byte>(regions_.bytes)),
        state_(arena_.template allocate<float>(sequence_count, state_float_count)),
        cursors_(arena_.template allocate<PoolingCursor>(sequence_count, C::branch_count)) {}

  [[nodiscard]] std::size_t bytes() const { return arena_.bytes(); }

  /// Must be called first. `memory` has `bytes()` aligned bytes, which may be uninitialized.
  void set_memory(std::byte* memory) { memory_ = memory; }

  /// Writes the values that backward passes read and never modify.
  void write_constants(Training<B>& backend) const {
    if (has_padding_columns()) {
      backend.zero(scratch_.resolve(memory_), regions_.attention.offset);
    }
  }

  /// Returns a copy of `source` in the workspace, for a plan that must not advance it.
  PerState<PoolingCursor> copy_cursors(Training<B>& backend, PerState<PoolingCursor> source,
                                       int state_count) const {
    backend.run(CopyCursors<C::branch_count>{source, get_cursors(), state_count});
    return get_cursors();
  }

  /// Plans a batch, and advances `cursors`, which are null for zero initial states. The plan's
  /// tables go into `tables`, at the offsets of `regions`.
  void start(Training<B>& backend, const Sequences& sequences, PerState<PoolingCursor> cursors,
             const Regions& regions, std::byte* tables) {
    const MicroBatch micro_batch = MicroBatch::from_sequences(sequences);
    plan_ = regions.plan.make_empty_plan(tables, micro_batch);
    if (cursors.data == nullptr) {
      cursors = get_cursors();
      backend.zero(cursors.data,
                   sizeof(PoolingCursor) * C::branch_count * to_size(sequences.size()));
    }
    backend.plan(micro_batch, cursors, plan_);
    has_unused_rows_ = plan_.mask.bytes != nullptr;
    for (int i = 0; i < micro_batch.sequence_count; ++i) {
      for (const int scale : C::layer.scales) {
        has_unused_rows_ |= micro_batch.get_sequence(i).token_count % scale != 0;
      }
    }
  }

  /// Must precede each layer's forward pass.
  void clear_state(const Pass& pass) const {
    zero_state_and_unused_rows(pass.backend, [&](int b) {
      return PerBranch<Rows<T>, 4>{{pass.get_pooled(b), pass.get_projected(b),
                                    pass.get_attention_output(b), pass.get_gated_output(b)}};
    });
  }

  /// The state of `pass` is the initial one, or `get_state()` if that was zero.
  void run_layer_backward(const Pass& pass, const WeightGradients<B>& weight_gradients,
                          Rows<const T> x, Rows<const T> dy, Rows<T> dx) const {
    const LayerBackward<C, B> backward{pass, weight_gradients.make_async(), regions_,
                                       scratch_.resolve(memory_), get_state()};
    zero_state_and_unused_rows(pass.backend, [&](int b) { return backward.get_sparse_rows(b); });
    backward(x, dy, dx);
  }

  /// A zero initial state in a forward pass, and the state's gradient in a backward pass.
  [[nodiscard]] PerState<float> get_state() const {
    return {state_.resolve(memory_), state_float_count};
  }
  [[nodiscard]] const Plan<C::branch_count>& get_plan() const { return plan_; }

 private:
  [[nodiscard]] PerState<PoolingCursor> get_cursors() const {
    return {cursors_.resolve(memory_), C::branch_count};
  }

  /// No op writes the gradients of the padding columns, and a GEMM reduces over them.
  static constexpr bool has_padding_columns() {
    for (int b = 0; b < C::branch_count; ++b) {
      const ProjectionOffsets offsets = compute_projection_offsets<typename B::Memory>(C::layer, b);
      if (offsets.k - offsets.q != offsets.head_count * C::layer.key_dim) return true;
      if (offsets.g - offsets.v != offsets.head_count * C::layer.value_dim) return true;
    }
    return false;
  }

  /// get_matrices(b) gives the matrices of branch b.
  void zero_state_and_unused_rows(Training<B>& backend, auto get_matrices) const {
    backend.zero(state_.resolve(memory_),
                 sizeof(float) * state_float_count * to_size(plan_.sequence_count));
    if constexpr (!HostBackend<B>) {
      if (!has_unused_rows_) return;
      backend.run(ZeroUnusedRows<T, C::branch_count, decltype(get_matrices(0))>{
          plan_, make_per_branch<C::branch_count>(get_matrices)});
    }
  }

  Arena<typename B::Memory> arena_;
  LayerGradientScratch<C, B> regions_;
  Region<std::byte> scratch_;
  Region<float> state_;
  Region<PoolingCursor> cursors_;
  std::byte* memory_ = nullptr;
  Plan<C::branch_count> plan_{};
  bool has_unused_rows_ = false;
};

}  // namespace msgla::inline MSGLA_ABI::detail
