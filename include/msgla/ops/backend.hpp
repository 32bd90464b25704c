// What the layer requires of a backend: traits, memory, a plan, GEMMs, attention and row-wise ops.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <string_view>

#include "msgla/core/memory.hpp"
#include "msgla/core/views.hpp"
#include "msgla/core/weight_format.hpp"
#include "msgla/ops/gemm.hpp"
#include "msgla/ops/gla.hpp"
#include "msgla/ops/norm.hpp"
#include "msgla/ops/plan.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI {

template <WeightFormat F>
class BasicCpu;

using Cpu = BasicCpu<WeightFormat::f32>;  // the default backend

namespace detail {

/// A view of weights W[rows, cols] in the layout of a backend's GEMM.
template <class M>
concept WeightMatrix = requires(const M& matrix, Rows<const float> values, M::Element* elements) {
  M{elements, matrix.rows, matrix.cols};
  { M::get_element_count(1, 1) } -> std::same_as<std::size_t>;
  { M::get_scratch_bytes(1, 1) } -> std::same_as<std::size_t>;  // for a GEMM's input of that shape
  M::pack(values, elements);
  matrix.at(0, 0);
};

template <class B>
concept BackendTraits = Memory<typename B::Memory> && requires {
  typename B::Scalar;                             // of activations
  requires WeightMatrix<typename B::Matrix>;      // of the large weights
  requires WeightMatrix<typename B::GateMatrix>;  // of the gates' down-projection
  /// If true, each intermediate value gets its own memory, for the backward pass.
  { B::is_training } -> std::convertible_to<bool>;
  /// If true, `try_run_blocks` may run all blocks of a model at once: see block_ops.hpp.
  { B::has_decode_megakernel } -> std::convertible_to<bool>;
  /// If true, it has `project_fp8`, and what model/fp8.hpp and train/fp8_mlp.hpp call.
  { B::has_fp8 } -> std::convertible_to<bool>;
  /// If true, `attend` also takes a NormGate, which it applies to its outputs.
  { B::fuses_norm_gate } -> std::convertible_to<bool>;
  { B::max_sequence_count } -> std::convertible_to<int>;  // in a micro-batch
  { B::steps_per_wait } -> std::convertible_to<int>;      // decode steps enqueued between two waits
  { B::get_max_batch_tokens(1, Recurrent{}) } -> std::same_as<int>;
  { B::template get_gla_scratch_bytes<1>(GlaCapacity{}, Recurrent{}) } -> std::same_as<std::size_t>;
};

template <class B, class T = B::Scalar>
concept BackendOps =
    MemoryOps<B> && requires(B& backend, const MicroBatch& micro_batch, Plan<1>& plan,
                             PerState<PoolingCursor> cursors,
                             const GemmGroup<GemmArgsFor<B>>& gemms, const RmsNorm<T, 1>& op,
                             const Attention<T, 1, 1, LogGate<T>, 1>& attention, void (*calls)()) {
      backend.enter();  // returns a guard that lives for one call
      backend.wait();   // until all queued work is complete
      backend.check_access(std::string_view{}, op.x);
      backend.plan(micro_batch, cursors, plan);
      backend.gemm(gemms, IdentityEpilogue{});  // or any other Epilogue
      backend.attend(attention, Recurrent{});
      backend.run(op);
      backend.run_in_order(plan, op, op);
      backend.capture_calls(calls)();  // returns a callable that replays them
    };

}  // namespace detail

template <class B>
concept Backend = detail::BackendTraits<B> && detail::BackendOps<B>;

/// An array in a backend's memory, from an element count (zeroed) or from a span (copied):
/// `BufferOn<Cuda> x(token_count * hidden)`.
template <Backend B, class T = B::Scalar>
using BufferOn = Buffer<T, typename B::Memory>;

namespace detail {

/// A backend may specialize this as a second backend, with its own weight layout, that runs only
/// one unmasked token of one sequence of config `C`.
template <class B, class C>
class MSGLA_FLATTENED_CLASS SingleToken {};

template <class B, class C>
concept HasSingleTokenBackend = Backend<SingleToken<B, C>>;

/// Whether the gates' down-projection is a separate matrix, in higher precision than the others.
template <Backend B>
inline constexpr bool has_separate_gate_matrix =
    // NOLINTNEXTLINE(readability-redundant-typename): a template argument requires it
    !std::same_as<typename B::Matrix, typename B::GateMatrix>;

/// Checks that `view` is [row_count, column_count], in memory that `backend` can access.
template <Backend B, class T>
void check_rows(const B& backend, std::string_view name, Rows<T> view, Index row_count,
                Index column_count) {
  check_shape(name, view, row_count, column_count);
  if (row_count > 0) backend.check_access(name, view);
}

template <Backend B>
Sequences check_batch(const B& backend, const Batch& batch, Index token_count, int state_count) {
  if (!batch.mask.empty()) {
    backend.check_access("mask", Rows{batch.mask.data(), std::ssize(batch.mask), 1});
  }
  return {batch, token_count, state_count};
}

}  // namespace detail
}  // namespace msgla::inline MSGLA_ABI
