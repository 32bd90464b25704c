// The gradients' reductions over value channels, for one chunk and 64 key channels:
//
//   dO S^T        V dS^T        dA = dO V^T        rowsum(S dS)
//
// S is the state before the chunk, and dS its gradient after it, from the scans' snapshots.
#pragma once

#include "msgla/backend/cuda/arch/pipeline.cuh"
#include "msgla/backend/cuda/gla/chunk.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <class Params>
class ValueReductions {
  using T = Params::T;
  using Group = Warpgroup<T>;
  using Square = CoreMatrixLayout<64>;
  static constexpr int values_per_vector = 16 / sizeof(T);
  static constexpr int stage_count = sizeof(T) == 2 ? 2 : 1;

 public:
  /// One slice of the value channels.
  struct Stage {
    SquareTile<T> v, d_out;  // rows in the order of get_chunk_row
    SquareTile<T> state, d_state;
  };

  static constexpr std::size_t shared_bytes = stage_count * sizeof(Stage);

  struct Inputs {
    Rows<const T> v, d_out;  // of this chunk and head
    const SquareTile<T>* state;
    const SquareTile<T>* d_state;
  };

  /// With the keys in the order of a snapshot, which gives each lane 8 adjacent ones per step.
  Accumulator dq_inter{}, dk_inter{};
  Accumulator scores{};

  __device__ __forceinline__ explicit ValueReductions(const Inputs& in) {
    const int slice_count = ceil_div(static_cast<int>(in.v.cols), block_v);
    for (int slice = 0; slice < stage_count; ++slice) load_stage(in, slice, slice_count);
    for (int slice = 0; slice < slice_count; ++slice) {
      cp_async_wait<stage_count - 1>();
      Group::fence_async_proxy();
      __syncthreads();
      accumulate(get_dynamic_shared<Stage>()[slice % stage_count]);
      __syncthreads();
      load_stage(in, slice + stage_count, slice_count);
    }
  }

  __device__ __forceinline__ void store_state_dots(float* destination) const {
    if (get_lane_pair() != get_lane_row() / 2) return;
    const bool is_odd = get_lane_row() % 2 != 0;
    const int position = 16 * warp_ + get_lane_row();
    destination[get_snapshot_key(position)] = is_odd ? state_dots_[1] : state_dots_[0];
    destination[get_snapshot_key(position + 8)] = is_odd ? state_dots_[7] : state_dots_[6];
  }

 private:
  __device__ __forceinline__ static void load_stage(const Inputs& in, int slice, int slice_count) {
    Stage& stage = get_dynamic_shared<Stage>()[slice % stage_count];
#pragma unroll
    for (int first = 0; slice < slice_count && first < 64 * 64;
         first += warpgroup_size * values_per_vector) {
      const int i = first + threadIdx.x * values_per_vector;
      const int row = get_chunk_row(i / Square::vertical_stride * 8 + i % 64 / 8);
      const int column = slice * block_v + i % Square::vertical_stride / 64 * 8 + i % 8;
      const int count = row < in.v.rows ? static_cast<int>(in.v.cols) - column : 0;
      cp_async_partial<Params::is_aligned>(stage.v + i, count > 0 ? in.v[row] + column : in.v.data,
                                           count);
      cp_async_partial<Params::is_aligned>(stage.d_out + i,
                                           count > 0 ? in.d_out[row] + column : in.v.data, count);
      cp_async(stage.state + i, in.state[slice * Params::key_tile_count] + i);
      cp_async(stage.d_state + i, in.d_state[slice * Params::key_tile_count] + i);
    }
    cp_async_commit();
  }

  __device__ __forceinline__ void accumulate(Stage& stage) {
    Fragment<T> d_out[4];
    Fragment<T> v[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      d_out[i] = Square::load<false>(stage.d_out, 16 * warp_, 16 * i);
      v[i] = Square::load<false>(stage.v, 16 * warp_, 16 * i);
      mma(state_dots_, Square::load<true>(stage.state, 16 * i, 16 * warp_),
          Square::load<true>(stage.d_state, 16 * i, 16 * warp_));
    }
    fence_operand();
    Group::arrive();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Group::template mma<64, true>(dq_inter, d_out[i], stage.state, 16 * i, 0);
      Group::template mma<64, true>(dk_inter, v[i], stage.d_state, 16 * i, 0);
      Group::template mma<64, false>(scores, d_out[i], stage.v, 0, 16 * i);
    }
    Group::commit();
    Group::wait();
    fence_operand();
  }

  __device__ __forceinline__ void fence_operand() {
    Group::fence_operand(dq_inter.value);
    Group::fence_operand(dk_inter.value);
    Group::fence_operand(scores.value);
  }

  const int warp_ = threadIdx.x / warp_size;
  float state_dots_[8] = {};  // S^T dS for the warp's 16 keys; its diagonal is used
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
