// The CUDA backend for training.
#pragma once

#include <cstddef>
#include <utility>

#include "msgla/backend/cuda/cuda.cuh"
#include "msgla/backend/cuda/gemm/skinny_weight_gradients.cuh"
#include "msgla/backend/cuda/gla/gradients.cuh"
#include "msgla/backend/cuda/runtime/side_stream.cuh"
#include "msgla/ops/backward/backend.hpp"
#include "msgla/ops/copy_tensors.hpp"

namespace msgla::inline MSGLA_ABI::detail {
namespace gpu {

/// The scratch of an attention call saves each key block's chunk operands, and the state before
/// each chunk.
template <class Base>
class CudaTraining : public Base {
  using T = Base::Scalar;

 public:
  using typename Base::Matrix;
  static constexpr bool is_training = true;
  static constexpr int max_logit_count = 1 << 27;
  static constexpr int preferred_activation_count = 1 << 24;

  CudaTraining(Base backend = {}) : Base(std::move(backend)) {}

  static constexpr std::size_t workspace_bytes = 2 * CublasLt::workspace_bytes;

  /// Replaces its device allocations by `memory`: `workspace_bytes` aligned bytes of the caller's,
  /// which may be uninitialized.
  void set_workspace(std::byte* memory) {
    this->cublas_.set_workspace(memory);
    side_cublas_.set_workspace(memory + CublasLt::workspace_bytes);
  }

  template <int DK, Algorithm A>
  static constexpr std::size_t get_gla_scratch_bytes(GlaCapacity capacity, A /*algorithm*/) {
    constexpr int block_k = get_block_k<T>(DK);
    const std::size_t operand_bytes =
        get_max_chunk_count(capacity) * sizeof(ChunkOperands<T, block_k>);
    return split_state_bytes<block_k> +
           ceil_div(DK, block_k) * (operand_bytes + get_gla_backward_bytes<DK>(capacity));
  }

  template <int DK>
  static constexpr std::size_t get_gla_backward_bytes(GlaCapacity capacity) {
    return get_max_chunk_count(capacity) * get_block_k<T>(DK) *
           round_up(capacity.value_dim, block_v) * sizeof(T);
  }

  template <class Args, Algorithm A, class Norm = NoNormGate>
  void attend(const Args& attention, A /*algorithm*/, const Norm& norm = {}) const {
    for_each_key_block(attention, [&](const auto& launcher) {
      launcher.template launch_chunkwise<TrainingPass>(norm);
    });
  }

  template <class Args, int N>
  void attend_backward(const Args& attention, const PerBranch<GlaGradients<T>, N>& gradients,
                       std::byte* scratch) const {
    for_each_key_block(attention, [&](const auto& launcher) {
      auto reversed = launcher.params;
      using Params = decltype(reversed);
      reversed.snapshots = reinterpret_cast<SquareTile<T>*>(scratch);
      for (int b = 0; b < N; ++b) {
        reversed.branch[b].v = gradients[b].d_out;
        reversed.branch[b].out = gradients[b].dv;
        reversed.branch[b].state = gradients[b].d_state;
      }
      launcher.template launch_scan<GradientPass>(reversed);
      launch<gradient_kernel<Params>>(
          this->context_,
          {dim3(launcher.chunk_capacity * Params::key_tile_count), warpgroup_size,
           gradient_shared_bytes<Params>},
          GradientParams<Params>{launcher.params, gradients, reversed.snapshots});
    });
  }

  void compute_input_gradient(Rows<const T> dy, const MixedPrecisionMatrix<Matrix>& weight,
                              Rows<T> dx) {
    this->cublas_.multiply(this->stream(), dy, CUBLAS_OP_N, weight.packed.get_rows(), CUBLAS_OP_N,
                           dx);
  }

  void accumulate_weight_gradient(Rows<const T> dy, Rows<const T> x, Rows<float> d_weight,
                                  LaunchPolicy policy = LaunchPolicy::in_order) {
    if (d_weight.rows <= SkinnyWeightGradients<T>::max_row_count) {
      skinny_gradients_.add(this->context_, this->cublas_.get_workspace(), dy, x, d_weight);
      if (policy == LaunchPolicy::in_order) launch_skinny_gradients();
      return;
    }
    const auto [cublas, selected_stream] = select_stream(policy);
    cublas.multiply(selected_stream, dy, CUBLAS_OP_T, x, CUBLAS_OP_N, d_weight,
                    Rows<const float>{d_weight});
  }

  void accumulate_row_sum(Rows<const T> x, Rows<float> sum, LaunchPolicy policy) {
    accumulate_weight_gradient({}, x, sum, policy);
  }

  void join() {
    launch_skinny_gradients();
    side_stream_.join(this->stream());
  }

  /// `values` is contiguous.
  void pack(Rows<const float> values, T* packed) const {
    CopyTensors<T, 1> copy;
    copy.add({values.data, true}, {packed, false}, values.rows * values.cols);
    this->run(copy);
  }

 protected:
  std::pair<CublasLt&, cudaStream_t> select_stream(LaunchPolicy policy) {
    if (policy == LaunchPolicy::in_order) return {this->cublas_, this->stream()};
    return {side_cublas_, side_stream_.fork_from(this->stream())};
  }

 private:
  void launch_skinny_gradients() {
    skinny_gradients_.launch(this->context_, this->cublas_.get_workspace());
  }

  template <class Args, class Visit>
  void for_each_key_block(const Args& attention, Visit visit) const {
    GlaLauncher launcher(this->context_, attention);
    auto& params = launcher.params;
    launcher.for_each_key_block([&] {
      params.snapshots =
          reinterpret_cast<SquareTile<T>*>(params.chunk_operands + launcher.chunk_capacity);
      visit(launcher);
      params.chunk_operands = reinterpret_cast<decltype(params.chunk_operands)>(
          params.snapshots + launcher.chunk_capacity * params.get_snapshot_tile_count());
    });
  }

  Unshared<SkinnyWeightGradients<T>> skinny_gradients_;  // that wait for `join`
  Unshared<SideStream> side_stream_;
  Unshared<CublasLt> side_cublas_;
};

}  // namespace gpu

/// Gradients underflow in fp16, so CudaF16 has no training backend.
template <gpu::Number T>
  requires(!std::same_as<T, __half>)
class Training<BasicCuda<T>> : public gpu::CudaTraining<BasicCuda<T>> {
 public:
  using gpu::CudaTraining<BasicCuda<T>>::CudaTraining;
};

}  // namespace msgla::inline MSGLA_ABI::detail
