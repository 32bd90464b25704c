// Small-M GEMMs, as in decoding. Latency and reading the weights bound them, so one kernel serves
// all branches, prefetches its weights into shared memory while the preceding kernel still runs,
// and reads none for an inactive branch.
#pragma once

#include <cstddef>

#include "msgla/backend/cuda/gemm/skinny_partition.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// Multiplies a partition by up to 8 * RowGroups rows of x. The warps' partial sums then reuse the
/// weights' shared memory.
template <class Params, int RowGroups>
class SkinnyGemmCta : public SkinnyPartition<Params> {
  using Partition = SkinnyPartition<Params>;
  using T = Params::T;
  using typename Partition::Vector;
  static constexpr int threads_per_row = skinny_thread_count / (8 * RowGroups);  // in the epilogue
  static constexpr int outputs_per_thread = ceil_div(16 * max_skinny_tiles, threads_per_row);
  static constexpr int sum_row_stride = 16 * max_skinny_tiles + 4;
  static constexpr int sum_warp_stride = 8 * RowGroups * sum_row_stride;

 public:
  using Partition::get_args;
  using Partition::Partition;
  static constexpr int partial_sum_bytes = skinny_warp_count * sum_warp_stride * sizeof(float);

  __device__ __forceinline__ void multiply(Barrier& weights_barrier) const {
    const auto& epilogue = this->params_.epilogue;
    decltype(epilogue.load(ColumnAccessor<1>{}, 0)) operands[outputs_per_thread] = {};
    for_each_output([&](int i, int row, int output) {
      operands[i] = epilogue.load(ColumnAccessor<1>{this->first_output_ + output}, row);
    });
    if (this->params_.tile_count == 1) {
      compute_partial_sums<1, 12 / RowGroups>(weights_barrier);
    } else if (this->params_.tile_count == 2) {
      compute_partial_sums<2, 4>(weights_barrier);
    } else {
      compute_partial_sums<max_skinny_tiles, 4>(weights_barrier);
    }
    __syncthreads();
    const float* partial_sums = get_partial_sums(0, threadIdx.x / threads_per_row);
    for_each_output([&](int i, int row, int output) {
      ColumnAccessor<1>{this->first_output_ + output}.store(
          get_args().y[row],
          this->template compute_output<sum_warp_stride>(output, partial_sums, operands[i]));
    });
  }

 private:
  __device__ static int get_first_row() { return blockIdx.y * 8 * RowGroups; }

  [[nodiscard]] __device__ float* get_partial_sums(int warp, int row) const {
    return reinterpret_cast<float*>(this->shared_weights_) + warp * sum_warp_stride +
           row * sum_row_stride;
  }

  /// `Unroll` loads of each row are in flight at once. Rows past the last repeat it, and inputs
  /// past the last are 0, so that no load needs a branch.
  template <int TileCount, int Unroll>
  __device__ __forceinline__ void compute_partial_sums(Barrier& weights_barrier) const {
    const auto& x = get_args().x;
    const int k_count = get_args().weight.cols;
    const T* rows[RowGroups];
#pragma unroll
    for (int g = 0; g < RowGroups; ++g) {
      rows[g] = x[min<int>(get_first_row() + 8 * g + get_lane_row(), x.rows - 1)];
    }
    float acc[TileCount][RowGroups][4] = {};
#pragma unroll 1
    for (int first_k = 0; first_k + 32 * this->get_warp_index() < k_count;
         first_k += Unroll * skinny_k_step) {
      const int lane_k = first_k + this->get_lane_k();
      Vector inputs[Unroll][RowGroups];
#pragma unroll
      for (int i = 0; i < Unroll * RowGroups; ++i) {
        const int k = lane_k + i / RowGroups * skinny_k_step;
        inputs[i / RowGroups][i % RowGroups] =
            Vector::template load_partial<true>(rows[i % RowGroups] + k, k_count - k);
      }
      weights_barrier.wait(0);
#pragma unroll
      for (int i = 0; i < Unroll * TileCount; ++i) {
        const int tile = i % TileCount;
        const int k = lane_k + i / TileCount * skinny_k_step;
        accumulate_tile(acc[tile], this->load_weights(2 * tile, k),
                        this->load_weights(2 * tile + 1, k), inputs[i / TileCount]);
      }
    }
    __syncthreads();
    float* partial_sums =
        get_partial_sums(this->get_warp_index(), 2 * get_lane_pair()) + get_lane_row();
#pragma unroll
    for (int i = 0; i < TileCount * RowGroups * 4; ++i) {
      const int tile = i / 4 / RowGroups;
      const int group = i / 4 % RowGroups;
      partial_sums[(8 * group + i % 2) * sum_row_stride + 16 * tile + i % 4 / 2 * 8] =
          acc[tile][group][i % 4];
    }
  }

  __device__ __forceinline__ static void accumulate_tile(float (&acc)[RowGroups][4],
                                                         const Vector& top, const Vector& bottom,
                                                         const Vector (&inputs)[RowGroups]) {
#pragma unroll
    for (int i = 0; i < 2 * RowGroups; ++i) {
      const int p = i / RowGroups * 2;
      const Vector& input = inputs[i % RowGroups];
      mma<T>(acc[i % RowGroups],
             {{top.pair[p], bottom.pair[p], top.pair[p + 1], bottom.pair[p + 1]}}, input.pair[p],
             input.pair[p + 1]);
    }
  }

  /// Calls visit(i, row, output) for this thread's i-th output.
  template <class Visit>
  __device__ __forceinline__ void for_each_output(Visit visit) const {
    const int row = get_first_row() + threadIdx.x / threads_per_row;
    const int output_count = row < get_args().y.rows ? this->get_output_count() : 0;
#pragma unroll
    for (int i = 0; i < outputs_per_thread; ++i) {
      const int output = i * threads_per_row + threadIdx.x % threads_per_row;
      if (output < output_count) visit(i, row, output);
    }
  }
};

template <class Params, int RowGroups>
__global__ void __launch_bounds__(skinny_thread_count, sizeof(typename Params::T) == 2 ? 2 : 1)
    skinny_gemm_kernel(const __grid_constant__ Params params) {
  __shared__ Barrier weights_barrier;
  if (threadIdx.x == 0) weights_barrier.init(skinny_thread_count);
  __syncthreads();
  const SkinnyGemmCta<Params, RowGroups> cta(params, get_dynamic_shared<typename Params::T>(),
                                             blockIdx.x);
  if (!cta.is_active()) {
    sync_before_early_exit();
    return;
  }
  cta.copy_weights(0, [&](std::byte* shared, const std::byte* global, int bytes) {
    weights_barrier.copy_bulk<skinny_thread_count, CachePolicy::evict_first>(
        shared, global, bytes, skinny_thread_count - 1 - threadIdx.x);
  });
  weights_barrier.arrive_after_copies();
  sync_and_launch_dependents();
  cta.multiply(weights_barrier);
}

/// Requires params.can_implement(context).
template <class Params>
void launch_skinny_gemm(const LaunchContext& context, const Params& params) {
  const auto launch_with = [&]<int RowGroups>() {
    const dim3 grid(params.get_cta_count(), ceil_div(params.row_count, 8 * RowGroups));
    const std::size_t shared_bytes =
        max(params.get_weight_bytes(), SkinnyGemmCta<Params, RowGroups>::partial_sum_bytes);
    launch<skinny_gemm_kernel<Params, RowGroups>>(
        context, {grid, skinny_thread_count, shared_bytes}, params);
  };
  // SMs that would be idle take half of the rows.
  const int row_split = 2 * params.get_cta_count() <= context.sm_count ? 2 : 1;
  if (ceil_div(params.row_count, row_split) <= 8) {
    launch_with.template operator()<1>();
  } else {
    launch_with.template operator()<2>();
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
