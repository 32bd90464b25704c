// The CUDA backend. Calls are enqueued on the caller's stream. None synchronizes or allocates, so a
// graph can capture them.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "msgla/backend/cuda/decode/launcher.cuh"
#include "msgla/backend/cuda/gemm/cublaslt.cuh"
#include "msgla/backend/cuda/gemm/dense_matrix.cuh"
#include "msgla/backend/cuda/gemm/skinny_gemm.cuh"
#include "msgla/backend/cuda/gemm/sm90_launcher.cuh"
#include "msgla/backend/cuda/gla/launcher.cuh"
#include "msgla/backend/cuda/runtime/graph.cuh"
#include "msgla/backend/cuda/runtime/plan_kernel.cuh"
#include "msgla/backend/cuda/runtime/rowwise_kernels.cuh"
#include "msgla/ops/backend.hpp"

namespace msgla::inline MSGLA_ABI {

/// Weights and activations are `T`; states, accumulators, gates and the router are fp32.
template <detail::gpu::Number T>
class BasicCuda {
 public:
  using Scalar = T;
  using Memory = DeviceMemory;
  using Matrix = detail::gpu::DenseMatrix<T>;
  using GateMatrix = Matrix;

  BasicCuda() : BasicCuda(nullptr) {}

  /// Binds to `stream`, and to the current device.
  explicit BasicCuda(cudaStream_t stream)
      : context_(detail::gpu::LaunchContext::create_on_current_device(stream)) {}

  [[nodiscard]] cudaStream_t stream() const { return context_.stream; }

  /// Work that is still running on the old stream must be ordered before work on the new one.
  void set_stream(cudaStream_t stream) { context_.set_stream(stream); }

  /// Synchronizes with the stream, and reports any error of its work.
  void wait() const { detail::gpu::check(cudaStreamSynchronize(stream()), "running kernels"); }

  void zero(void* destination, std::size_t bytes) const {
    detail::gpu::check(cudaMemsetAsync(destination, 0, bytes, stream()), "zeroing memory");
  }

  /// Either pointer may be in host memory.
  void copy(void* destination, const void* source, std::size_t bytes) const {
    detail::gpu::check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream()),
                       "copying");
  }

  // The rest is the Backend concept.

  static constexpr bool is_training = false;
  static constexpr bool has_decode_megakernel = true;
  static constexpr bool has_fp8 = false;
  static constexpr bool fuses_norm_gate = true;
  static constexpr int max_sequence_count = 256;
  static constexpr int steps_per_wait = 16;

  static constexpr int get_max_batch_tokens(int /*hidden*/, Algorithm auto /*algorithm*/) {
    return 32768;
  }

  template <int DK, Algorithm A>
  static constexpr std::size_t get_gla_scratch_bytes(detail::GlaCapacity capacity,
                                                     A /*algorithm*/) {
    return std::same_as<A, Recurrent> ? 0 : detail::gpu::get_chunk_scratch_bytes<T, DK>(capacity);
  }

  [[nodiscard]] int enter() const {
    int device = 0;
    detail::gpu::check(cudaGetDevice(&device), "finding the current device");
    if (device != context_.device) {
      detail::fail("this backend belongs to GPU ", context_.device, ", but GPU ", device,
                   " is current");
    }
    return device;
  }

  /// Captures on a private non-blocking stream, which no other thread's work can join or
  /// invalidate, and replays on this backend's.
  auto capture_calls(std::invocable auto calls) {
    const detail::gpu::UniqueStream capture_stream = detail::gpu::create_stream(stream());
    struct StreamGuard {
      cudaStream_t& stream;
      cudaStream_t original;
      ~StreamGuard() { stream = original; }
    } const guard{context_.stream, std::exchange(context_.stream, capture_stream.get())};
    return [this, graph = Graph(stream(), calls)] { graph.launch(stream()); };
  }

  template <class U>
  void check_access(std::string_view name, Rows<U> view) const {
    cudaPointerAttributes attributes{};
    detail::gpu::check(cudaPointerGetAttributes(&attributes, view.data), "checking a pointer");
    if (attributes.devicePointer == nullptr || attributes.type == cudaMemoryTypeUnregistered) {
      // What cudaMallocAsync returns during a capture is mapped only when the graph runs.
      cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
      detail::gpu::check(cudaStreamIsCapturing(stream(), &status), "checking for a capture");
      if (status == cudaStreamCaptureStatusNone || view.data == nullptr) {
        detail::fail(name, " is not in memory that the GPU can access");
      }
    }
    const std::size_t stride = view.rows > 1 ? view.stride * sizeof(U) : 0;
    const bool is_vectorized = view.cols % detail::gpu::vector_width == 0;
    if (is_vectorized && (reinterpret_cast<std::uintptr_t>(view.data) | stride) % 16 != 0) {
      detail::fail("each row of ", name, " must start on a multiple of 16 bytes");
    }
  }

  template <int N>
  void plan(const detail::MicroBatch& micro_batch, detail::PerState<detail::PoolingCursor> cursors,
            detail::Plan<N>& plan) const {
    detail::gpu::launch_plan(context_, micro_batch, cursors, plan);
  }

  template <detail::RowwiseOp Op>
  void run(const Op& op) const {
    detail::gpu::launch_rowwise_op(context_, op);
  }

  template <int N>
  void run_in_order(const detail::Plan<N>& plan, const detail::RowwiseOp auto&... ops) const {
    if constexpr (sizeof...(ops) > 1) {
      if (plan.has_single_tokens()) {
        return detail::gpu::launch_op_chain(context_, plan.sequence_count, ops...);
      }
    }
    (run(ops), ...);
  }

  template <class Args, int N, detail::Epilogue E>
  void gemm(const detail::GemmGroup<Args, N>& gemms, const E& epilogue) {
    const detail::gpu::SkinnyGemmParams skinny(context_, gemms, epilogue);
    if (skinny.can_implement(context_)) return detail::gpu::launch_skinny_gemm(context_, skinny);
    using Sm90 = detail::gpu::Sm90GemmLauncher<Args, N, E>;
    if constexpr (Sm90::is_applicable) {
      if (Sm90::can_implement(context_, gemms)) return Sm90::launch(context_, gemms, epilogue);
    }
    if constexpr (E::is_linear) {
      for (const Args& args : gemms) {
        if (args.x.rows == 0) continue;
        cublas_.multiply(stream(), args.x, CUBLAS_OP_N, args.weight.get_rows(), CUBLAS_OP_T, args.y,
                         detail::get_addend<typename Args::Output>(epilogue));
      }
    } else {
      detail::gemm_unfused(*this, gemms, epilogue);
    }
  }

  template <class Attention, Algorithm A, class Norm = detail::gpu::NoNormGate>
  void attend(const Attention& attention, A /*algorithm*/, const Norm& norm = {}) const {
    detail::gpu::attend<A>(context_, attention, norm);
  }

  template <class BlockOps>
  [[nodiscard]] bool try_run_blocks(const BlockOps& ops) const {
    return detail::gpu::try_launch_decode(context_, ops, cublas_.get_workspace());
  }

 protected:
  detail::gpu::LaunchContext context_;
  detail::gpu::Unshared<detail::gpu::CublasLt> cublas_;
};

using Cuda = BasicCuda<__nv_bfloat16>;
using CudaF16 = BasicCuda<__half>;
using CudaF32 = BasicCuda<float>;  // for validation: as accurate as the CPU, and slow

}  // namespace msgla::inline MSGLA_ABI
