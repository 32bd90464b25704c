// The scan, with the head norm and the output gate as its epilogue, for sm_90a.
//
// A cluster is one head, with a CTA per slice of the state. Two producer warpgroups take the chunks
// in turn. They exchange each row's sum of squares through distributed shared memory.
#pragma once

#include "msgla/backend/cuda/gla/scan.cuh"
#include "msgla/ops/norm.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <class Params, ScanPass P, int DV>
class GatedScan {
  using T = Params::T;
  using Stage = ScanStage<T, Params::block_k>;
  using Copier = StageCopier<Params, warpgroup_size>;
  using Vector = Packed<T, vector_width>;
  static constexpr int stage_count = 4;
  static constexpr int producer_count = 2;  // warpgroups; each has its own stages
  static constexpr int threads_per_row = block_v / vector_width;
  static constexpr int rows_per_thread = chunk_size * threads_per_row / warpgroup_size;
  using RowSums = Packed<float, rows_per_thread>;

 public:
  static constexpr int thread_count = (1 + producer_count) * warpgroup_size;
  static constexpr int cluster_size = ceil_div(DV, block_v);
  static constexpr bool is_built = Warpgroup<T>::is_async;

  struct Arguments {
    Params params;
    NormGate<T, DV, Params::branch_count> norm;
  };

  struct SharedStorage {
    Stage stages[stage_count];
    RowSums square_sums[stage_count][cluster_size][chunk_size / rows_per_thread];
    Barrier square_sum_barriers[stage_count];
  };

  __device__ __forceinline__ static void run(const Arguments& arguments) {
    SharedStorage& shared = *get_dynamic_shared<SharedStorage>();
    if (threadIdx.x < stage_count) {
      shared.stages[threadIdx.x].full_barrier.init(warpgroup_size);
      shared.stages[threadIdx.x].empty_barrier.init(warpgroup_size);
      shared.square_sum_barriers[threadIdx.x].init(1);
    }
    // It follows prepare_kernel, so it can read the plan early.
    const auto slice = StateSlice<Params>::from_cta_index(arguments.params, blockIdx.x);
    sync_cluster<cluster_size>();
    sync_and_launch_dependents();
    const int chunk_count = make_warp_uniform(ceil_div(slice.segment.row_count, chunk_size));
    if (chunk_count == 0) return;
    // No CTA exits before it has all the sums that the others send it.
    if (const int warpgroup = make_warp_uniform(threadIdx.x / warpgroup_size); warpgroup == 0) {
      scan_split<P>(arguments.params, slice, {0, chunk_count, chunk_count}, 0, true, stage_count);
    } else {
      produce(arguments, slice, warpgroup - 1, chunk_count);
    }
  }

 private:
  __device__ __forceinline__ static void produce(const Arguments& arguments,
                                                 const StateSlice<Params>& slice, int first_chunk,
                                                 int chunk_count) {
    const Copier copier(arguments.params, slice);
    const auto& norm = arguments.norm.branch[&slice.branch - &arguments.params.branch[0]];
    Stage* stages = get_dynamic_shared<SharedStorage>()->stages;
    const auto fill_stage = [&](int chunk) {
      if (chunk >= chunk_count) return;
      Stage& stage = stages[chunk % stage_count];
      copier.template load_operands<P>(stage, chunk);
      copier.load_values(stage, chunk);
      stage.full_barrier.arrive_after_copies();
    };
    const auto load_gates = [&](int chunk) {
      return norm.gate.data != nullptr ? copier.read(norm.gate, chunk) : typename Copier::Vectors{};
    };
#pragma unroll 1
    for (int chunk = first_chunk; chunk < stage_count; chunk += producer_count) fill_stage(chunk);
    const auto weights = norm.load_weights(  // columns past DV are not stored
        ColumnAccessor<vector_width>{
            min(slice.slice * block_v + Copier::get_column(), DV - vector_width)});

    auto next_gates = load_gates(first_chunk);
    for (int chunk = first_chunk; chunk < chunk_count; chunk += producer_count) {
      Stage& stage = stages[chunk % stage_count];
      stage.empty_barrier.wait(chunk / stage_count);
      auto outputs = Copier::read(stage);
      fill_stage(chunk + stage_count);
      const auto gates = next_gates;
      next_gates = load_gates(chunk + producer_count);
      if constexpr (P::saves_snapshots) copier.write(slice.branch.out, chunk, outputs);
      const auto scales =
          compute_inverse_rms<DV>(sum_squares(outputs, slice.slice, chunk), arguments.norm.eps);
#pragma unroll
      for (int i = 0; i < rows_per_thread; ++i) {
        outputs[i] = Vector::pack(norm.apply(outputs[i].unpack() * scales.value[i], weights,
                                             [&] { return gates[i].unpack(); }));
      }
      copier.write(norm.out, chunk, outputs);
    }
  }

  /// Of each of a thread's rows, over all slices in a fixed order.
  __device__ __forceinline__ static FloatVector<rows_per_thread> sum_squares(
      const Copier::Vectors& outputs, int slice, int chunk) {
    FloatVector<rows_per_thread> sums = 0.0F;
#pragma unroll
    for (int i = 0; i < rows_per_thread; ++i) {
      for (const float value : outputs[i].unpack().value) sums.value[i] += value * value;
#pragma unroll
      for (int offset = 1; offset < threads_per_row; offset *= 2) {  // each thread needs the sum
        sums.value[i] += __shfl_xor_sync(full_warp_mask, sums.value[i], offset);
      }
    }
    SharedStorage& shared = *get_dynamic_shared<SharedStorage>();
    auto& slice_sums = shared.square_sums[chunk % stage_count];
    Barrier& barrier = shared.square_sum_barriers[chunk % stage_count];
    const int thread = threadIdx.x % warpgroup_size;
    static_assert(cluster_size <= threads_per_row);
    if (thread % threads_per_row < cluster_size) {
      barrier.store_in_cta(thread % threads_per_row, &slice_sums[slice][thread / threads_per_row],
                           sums.value);
    }
    if (thread == 0) barrier.arrive_and_expect_bytes(sizeof slice_sums);
    barrier.wait(chunk / stage_count);
    sums = 0.0F;
#pragma unroll
    for (const auto& rows : slice_sums)
      sums = sums + RowSums(rows[thread / threads_per_row]).unpack();
    return sums;
  }
};

template <class Scan>
__global__ void __launch_bounds__(Scan::thread_count, 1)
    gated_scan_kernel(const __grid_constant__ typename Scan::Arguments arguments) {
  if constexpr (Scan::is_built) Scan::run(arguments);
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
