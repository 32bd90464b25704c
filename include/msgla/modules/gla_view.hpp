// GlaView: the gated linear attention operator, in a workspace and on a backend that the caller
// owns.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>

#include "msgla/core/buffer_check.hpp"
#include "msgla/modules/schedule.hpp"
#include "msgla/ops/backend.hpp"

namespace msgla::inline MSGLA_ABI {

/// Each row is a token, with its heads concatenated.
template <class T>
struct GlaInputs {
  Rows<const T> q;         // [tokens, heads * KeyDim]
  Rows<const T> k;         // [tokens, heads * KeyDim]
  Rows<const T> v;         // [tokens, heads * ValueDim]
  Rows<const T> log_gate;  // [tokens, heads * KeyDim]; in [-infinity, 0]

  [[nodiscard]] GlaInputs slice(Index first, Index row_count) const {
    return {q.slice(first, row_count), k.slice(first, row_count), v.slice(first, row_count),
            log_gate.slice(first, row_count)};
  }
};

/// The sizes for which the operator lays out its workspace. Each must be at least 1.
struct GlaSizes {
  int head_count;
  int max_batch_tokens;    // of a micro-batch
  int max_sequence_count;  // of a micro-batch
};

/// Per head: S = Diag(exp(log_gate)) S + k^T v, and out = scale q S.
///
/// `states` is [state count, heads, KeyDim, ValueDim] in fp32: the initial states on input, and the
/// final states on output.
template <int KeyDim, int ValueDim, Backend B = Cpu, Algorithm A = Chunkwise<>>
class GlaView {
  static_assert(KeyDim > 0 && ValueDim > 0, "msgla: head sizes must be positive");

 public:
  using Scalar = B::Scalar;
  using Inputs = GlaInputs<Scalar>;

  /// Of the output; it must not be 0.
  float scale = 1 / std::sqrt(static_cast<float>(KeyDim));

  static std::size_t get_workspace_bytes(GlaSizes sizes) {
    return get_segment_bytes(sizes) +
           B::template get_gla_scratch_bytes<KeyDim>(get_capacity(sizes), A{});
  }

  /// The number of floats in one sequence's state.
  static Index get_state_size(GlaSizes sizes) {
    return Index{sizes.head_count} * KeyDim * ValueDim;
  }

  /// `workspace` has at least `get_workspace_bytes(sizes)`, aligned to `B::Memory::alignment`, and
  /// may be uninitialized. It and `backend` must outlive the view.
  GlaView(GlaSizes sizes, std::span<std::byte> workspace, B& backend)
      : sizes_(sizes), backend_(&backend) {
    detail::check_buffer(backend, "GlaView: workspace", workspace, get_workspace_bytes(sizes));
    segments_ = detail::Region<detail::Segment>{}.resolve(workspace.data());
    scratch_ = workspace.data() + get_segment_bytes(sizes);
  }

  /// Writes `out`, [tokens, heads * ValueDim], for sequences of any length. `batch` may have
  /// offsets and streams, but no mask.
  void forward(const Inputs& in, std::span<float> states, Rows<Scalar> out,
               const Batch& batch = {}) {
    const detail::Sequences sequences =
        validate_batch(batch, in.q.rows, validate_forward(in, states, out, in.q.rows));
    [[maybe_unused]] const auto guard = backend_->enter();
    detail::for_each_micro_batch(
        sequences, sizes_.max_batch_tokens, sizes_.max_sequence_count,
        [&](const detail::MicroBatch& micro_batch) {
          if (micro_batch.token_count == 0) return;
          plan_unpooled(micro_batch);
          const Inputs slice = in.slice(micro_batch.first_token, micro_batch.token_count);
          backend_->attend(make_attention(slice, states, micro_batch.slice(out)), A{});
        });
  }

  /// The same for the pooled `rows` of one branch of a Schedule.
  void forward(const Inputs& in, std::span<float> states, Rows<Scalar> out,
               const PooledRows& rows) {
    const int row_count = rows.plan.branch[0].row_count;
    const int state_count = validate_forward(in, states, out, row_count);
    if (state_count != rows.state_count) {
      detail::fail("Gla: states must hold the schedule's ", rows.state_count, " states, got ",
                   state_count);
    }
    if (row_count > sizes_.max_batch_tokens ||
        rows.plan.sequence_count > sizes_.max_sequence_count) {
      detail::fail("Gla: the pooled rows must be at most max_batch_tokens=",
                   sizes_.max_batch_tokens, " in max_sequence_count=", sizes_.max_sequence_count,
                   " sequences, got ", row_count, " in ", rows.plan.sequence_count);
    }
    [[maybe_unused]] const auto guard = backend_->enter();
    plan_ = rows.plan;
    if (row_count > 0) backend_->attend(make_attention(in, states, out), A{});
  }

 protected:
  /// For a derived view, which sets `segments_` and `scratch_`.
  GlaView(GlaSizes sizes, B& backend) : sizes_(sizes), backend_(&backend) {}

  static detail::GlaCapacity get_capacity(GlaSizes sizes) {
    detail::GlaCapacity capacity{ValueDim};
    capacity.add(detail::check_positive("Gla: head_count", sizes.head_count),
                 detail::check_positive("Gla: max_batch_tokens", sizes.max_batch_tokens),
                 detail::check_positive("Gla: max_sequence_count", sizes.max_sequence_count));
    return capacity;
  }

  static std::size_t get_segment_bytes(GlaSizes sizes) {
    return detail::round_up(sizeof(detail::Segment) * detail::to_size(sizes.max_sequence_count),
                            B::Memory::alignment);
  }

  static detail::Sequences validate_batch(const Batch& batch, Index token_count, int state_count) {
    if (!batch.mask.empty()) {
      detail::fail("Gla: batch.mask must be empty; use offsets, or a Schedule");
    }
    return {batch, token_count, state_count};
  }

  /// Checks the shapes, and returns the number of states.
  [[nodiscard]] int validate_shapes(const Inputs& in, std::span<float> states,
                                    Rows<const Scalar> out, Index row_count) const {
    const auto check_heads = [&](const char* name, Rows<const Scalar> view, Index head_dim) {
      detail::check_shape(name, view, row_count, sizes_.head_count * head_dim);
      if (row_count > 0) backend_->check_access(name, view.columns(0, head_dim));
    };
    check_heads("out", out, ValueDim);
    check_heads("q", in.q, KeyDim);
    check_heads("k", in.k, KeyDim);
    check_heads("v", in.v, ValueDim);
    check_heads("log_gate", in.log_gate, KeyDim);
    const Index state_size = get_state_size(sizes_);
    if (states.empty() || std::ssize(states) % state_size != 0) {
      detail::fail("Gla: the size of states must be a positive multiple of ", state_size, ", got ",
                   states.size());
    }
    backend_->check_access("states", Rows{states.data(), 1, ValueDim});
    return static_cast<int>(std::ssize(states) / state_size);
  }

  /// The same, and that `out` overlaps no input.
  [[nodiscard]] int validate_forward(const Inputs& in, std::span<float> states,
                                     Rows<const Scalar> out, Index row_count) const {
    const int state_count = validate_shapes(in, states, out, row_count);
    const auto check_disjoint = [&](const char* name, Rows<const Scalar> view) {
      if (detail::overlaps(view, out)) detail::fail("out overlaps ", name);
    };
    check_disjoint("q", in.q);
    check_disjoint("k", in.k);
    check_disjoint("v", in.v);
    check_disjoint("log_gate", in.log_gate);
    if (scale == 0) detail::fail("Gla: scale must not be 0");
    return state_count;
  }

  /// Plans a micro-batch at scale 1, where tokens are rows.
  void plan_unpooled(const detail::MicroBatch& micro_batch) {
    plan_ = detail::make_empty_plan<1>(micro_batch);
    plan_.branch[0].segments = segments_;
    backend_->plan(micro_batch, {}, plan_);
  }

  [[nodiscard]] auto make_attention(const Inputs& in, std::span<float> states,
                                    Rows<Scalar> out) const {
    using Args = detail::Attention<Scalar, KeyDim, ValueDim, detail::LogGate<Scalar>, 1>;
    const typename Args::Branch branch{sizes_.head_count,
                                       in.q,
                                       in.k,
                                       in.v,
                                       {in.log_gate},
                                       {states.data(), get_state_size(sizes_)},
                                       out};
    return Args{plan_, {{branch}}, scale, scratch_};
  }

  GlaSizes sizes_;
  B* backend_;
  detail::Segment* segments_ = nullptr;  // [max_sequence_count]
  std::byte* scratch_ = nullptr;         // of the attention kernels
  detail::Plan<1> plan_{};               // of the last micro-batch
};

}  // namespace msgla::inline MSGLA_ABI
