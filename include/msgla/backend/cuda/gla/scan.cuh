// Advances a slice of the state through a range of chunks, in the registers of a warpgroup:
//
//   O^T = S^T Q'^T + V^T A^T        S^T = S^T Diag(decay) + V^T K'
//
// Transposed like this, the state is both one MMA's accumulator and the next one's operand, and
// never passes through memory. Two producer warps fill a pipeline of chunks and write the outputs.
//
// A long segment is scanned in several splits at once. A first pass computes each split's
// transition from a zero state; transitions are diagonal, so the second pass can chain them
// exactly.
//
// The state's gradient follows the same recurrence from the last chunk to the first, with Q' and K'
// exchanged and A transposed.
#pragma once

#include "msgla/backend/cuda/gla/scan_pipeline.cuh"
#include "msgla/backend/cuda/runtime/launch.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// S^T: 64 value channels by `BlockK`, 16 rows per warp. A gradient is held divided by the scale.
template <Number T, int BlockK, ScanPass P>
class ScanState {
  using Group = Warpgroup<T>;
  using Stage = ScanStage<T, BlockK>;
  static constexpr int tile_count = BlockK / 64;

 public:
  __device__ __forceinline__ void load(Rows<float> state, float scale) {
    const float factor = P::is_reversed ? 1 / scale : 1;
    for_each_element(state, [&](float& acc, float* element) { acc = *element * factor; });
  }

  __device__ __forceinline__ void store(Rows<float> state, float scale) {
    for_each_element(
        state, [&](float& acc, float* element) { *element = P::is_reversed ? acc * scale : acc; });
  }

  __device__ __forceinline__ void load(const SplitState<BlockK>& split_state) {
    for_each_quad([&](float* acc, int index) {
      const FloatVector<4> addend = ColumnAccessor<4>{index}.load(split_state.addend);
#pragma unroll
      for (int i = 0; i < 4; ++i) acc[i] = addend.value[i];
    });
  }

  __device__ __forceinline__ void store(SplitState<BlockK>& split_state) {
    for_each_quad([&](float* acc, int index) {
      Packed<float, 4>{{{acc[0], acc[1]}, {acc[2], acc[3]}}}.store(split_state.addend + index);
    });
  }

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (Accumulator& tile : tiles_) tile = {};
  }

  __device__ __forceinline__ void apply(const SplitState<BlockK>& split_state) {
    apply_decay(split_state.decay);
    for_each_quad([&](float* acc, int index) {
      const FloatVector<4> addend = ColumnAccessor<4>{index}.load(split_state.addend);
#pragma unroll
      for (int i = 0; i < 4; ++i) acc[i] += addend.value[i];
    });
  }

  /// Applies one chunk. If the pass writes outputs, it overwrites V with scale * O.
  __device__ __forceinline__ void advance(Stage& stage, float scale, SquareTile<T>* snapshot) {
    auto& operands = stage.operands;
    [[maybe_unused]] Accumulator out;
    if constexpr (P::writes_outputs) {
      multiply_by_queries(P::is_reversed ? operands.keys : operands.queries, out, snapshot);
    }
    Fragment<T> values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values[i] = get_value_fragment(stage.values, i).template load<true>();
    }
    apply_decay(operands.decay);
    fence_operand();
    Group::arrive();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (P::writes_outputs) {
        Group::template mma<chunk_size, P::is_reversed>(out, values[i], operands.scores,
                                                        P::is_reversed ? 16 * i : 0,
                                                        P::is_reversed ? 0 : 16 * i);
      }
#pragma unroll
      for (int t = 0; t < tile_count; ++t) {
        T* keys = P::is_reversed ? operands.queries : operands.keys;
        Group::template mma<BlockK, true>(tiles_[t], values[i], keys, 16 * i, 64 * t);
      }
    }
    Group::commit();
    Group::wait();
    fence_operand();

    if constexpr (P::writes_outputs) {
      Group::fence_operand(out.value);
      if constexpr (!Group::is_async) __syncwarp();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        get_value_fragment(stage.values, i)
            .store_transposed(Fragment<T>::pack(out.value + 8 * i, scale));
      }
    }
  }

 private:
  /// out = S^T Q'^T, from a rounded copy of the state.
  __device__ __forceinline__ void multiply_by_queries(T* queries, Accumulator& out,
                                                      SquareTile<T>* snapshot) {
    Fragment<T> rounded[BlockK / 16];
#pragma unroll
    for (int i = 0; i < BlockK / 16; ++i) {
      rounded[i] = Fragment<T>::pack(tiles_[i / 4].value + i % 4 * 8);
      Group::fence_operand(rounded[i]);
    }
    if constexpr (P::saves_snapshots) store_snapshot(rounded, snapshot);
    Group::arrive();
    Group::template mma<BlockK, false, false>(out, rounded[0], queries, 0, 0);
#pragma unroll
    for (int i = 1; i < BlockK / 16; ++i) {
      Group::template mma<BlockK, false>(out, rounded[i], queries, 0, 16 * i);
    }
    Group::commit();
    Group::wait();  // frees those registers for V
  }

  __device__ __forceinline__ static void store_snapshot(const Fragment<T>* rounded,
                                                        SquareTile<T>* snapshot) {
#pragma unroll
    for (int i = 0; i < BlockK / 16; ++i) {
      const auto& left = rounded[i / 2 * 2].pair;
      const auto& right = rounded[i / 2 * 2 + 1].pair;
      const int half = i % 2;
      const int channel = threadIdx.x / warp_size * 16 + 8 * half + get_lane_row();
      Packed<T, 8>{{left[half], left[half + 2], right[half], right[half + 2]}}.store(
          snapshot[i / 4] +
          CoreMatrixLayout<64>::get_offset(channel, i / 2 % 2 * 32 + 8 * get_lane_pair()));
    }
  }

  /// This warp's channels of rows 16 i to 16 i + 15.
  __device__ __forceinline__ static SharedFragment<T> get_value_fragment(T* tile, int i) {
    T* first = tile + 16 * i * Stage::stride + threadIdx.x / warp_size * 16;
    return {first, 8, 8 * Stage::stride, Stage::stride};
  }

  __device__ __forceinline__ void fence_operand() {
#pragma unroll
    for (Accumulator& tile : tiles_) Group::fence_operand(tile.value);
  }

  /// A lane's four accumulators in keys 8 i to 8 i + 7: two keys in each of two value channels.
  __device__ __forceinline__ float* get_quad(int i) { return tiles_[i / 8].value + i % 8 * 4; }

  __device__ __forceinline__ void apply_decay(const float* decays) {
#pragma unroll
    for (int i = 0; i < BlockK / 8; ++i) {
      const FloatVector<2> factor = ColumnAccessor<2>{8 * i + 2 * get_lane_pair()}.load(decays);
#pragma unroll
      for (int j = 0; j < 4; ++j) get_quad(i)[j] *= factor.value[j % 2];
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_quad(Visit visit) {
#pragma unroll
    for (int i = 0; i < BlockK / 8; ++i) visit(get_quad(i), 4 * (i * warpgroup_size + threadIdx.x));
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_element(Rows<float> state, Visit visit) {
    const int channel = threadIdx.x / warp_size * 16 + get_lane_row();
    const int key_count = static_cast<int>(state.rows) - 2 * get_lane_pair();
    const int channel_count = static_cast<int>(state.cols) - channel;
    const int stride = static_cast<int>(state.stride);
    float* first = state[2 * get_lane_pair()] + channel;
#pragma unroll
    for (int i = 0; i < BlockK / 2; ++i) {
      const int key = i / 4 * 8 + i % 2;
      const int column = i % 4 / 2 * 8;
      if (key < key_count && column < channel_count) {
        visit(get_quad(i / 4)[i % 4], first + key * stride + column);
      }
    }
  }

  Accumulator tiles_[tile_count] = {};
};

/// The split states of one slice of a segment: entry 0 is the initial state, and entry i the
/// transition of split i - 1. A split segment has more chunks than a split, so entries cannot
/// collide.
template <class Params>
__device__ __forceinline__ SplitState<Params::block_k>& get_split_state(
    const Params& params, const StateSlice<Params>& slice, int i) {
  return params.split_states[(slice.first_chunk_index / params.chunks_per_split * 2 + i) *
                                 params.get_slice_count() +
                             slice.slice];
}

/// Applies the deferred updates to a warp's 16 columns of the state. Only a scan that follows
/// single steps finds any.
template <class Params>
__device__ __forceinline__ void flush_deferred_updates(const Params& params,
                                                       const StateSlice<Params>& slice) {
  const int column = threadIdx.x / warp_size * 16 + Warp::rank() % 16;
  const int step_count = slice.get_deferred_count(params, column);
  const Rows<float> state = slice.get_state(params);
  for (int key = Warp::rank() / 16; step_count > 0 && key < state.rows; key += 2) {
    slice.get_deferred_updates(params).apply_to_element(state[key][column], params.first_key + key,
                                                        slice.slice * block_v + column);
  }
  __syncwarp();
  if (step_count > 0) slice.set_deferred_count(params, column, 0);
}

template <ScanPass P, class Params>
__device__ __forceinline__ void scan_split(const Params& params, const StateSlice<Params>& slice,
                                           ChunkRange range, int split_index, bool is_last_split,
                                           int stage_count) {
  constexpr int block_k = Params::block_k;
  ScanState<typename Params::T, block_k, P> state;
  if (split_index == 0 && (is_last_split || !P::writes_outputs)) {
    if constexpr (!P::saves_snapshots && !P::is_reversed) flush_deferred_updates(params, slice);
    state.load(slice.get_state(params), params.scale);
  }
  if (!P::writes_outputs && split_index == 0) {
    // The last split may overwrite the state before the others start, so they read a copy.
    state.store(get_split_state(params, slice, 0));
    state.clear();
  } else if (P::writes_outputs && !(split_index == 0 && is_last_split)) {
    state.load(get_split_state(params, slice, 0));
    for (int i = 1; i <= split_index; ++i) state.apply(get_split_state(params, slice, i));
  }

  const int first_key = 2 * threadIdx.x % block_k;
  FloatVector<2> decay = 1.0F;
  PipelineState pipeline{stage_count};
  for (int i = 0; i < range.count; ++i, pipeline.advance()) {
    auto& stage = get_dynamic_shared<ScanStage<typename Params::T, block_k>>()[pipeline.index];
    stage.full_barrier.wait(pipeline.phase);
    if (!P::writes_outputs) decay = decay * ColumnAccessor<2>{first_key}.load(stage.operands.decay);
    state.advance(
        stage, params.scale,
        params.snapshots +
            (slice.first_chunk_index + range.get_chunk<P>(i)) * params.get_snapshot_tile_count() +
            slice.slice * Params::key_tile_count);
    stage.empty_barrier.arrive();
  }

  if constexpr (!P::writes_outputs) {
    SplitState<block_k>& split_state = get_split_state(params, slice, split_index + 1);
    state.store(split_state);
    if (2 * threadIdx.x < block_k) ColumnAccessor<2>{first_key}.store(split_state.decay, decay);
  } else if (is_last_split) {
    state.store(slice.get_state(params), params.scale);
  }
}

template <class Params, ScanPass P>
__global__ void __launch_bounds__(scan_thread_count,
                                  Params::block_k <= 128 && sizeof(typename Params::T) == 2 ? 2 : 1)
    scan_kernel(const __grid_constant__ Params params, int stage_count) {
  if (threadIdx.x < stage_count) {
    auto& stage = get_dynamic_shared<ScanStage<typename Params::T, Params::block_k>>()[threadIdx.x];
    stage.full_barrier.init(producer_thread_count);
    stage.empty_barrier.init(warpgroup_size);
  }
  // A forward scan follows prepare_kernel, so it can always read the plan early.
  if (P::is_reversed && !params.can_read_early) grid_dependency_sync();
  const auto slice = StateSlice<Params>::from_cta_index(params, blockIdx.x);
  __syncthreads();
  sync_and_launch_dependents();

  const int first = blockIdx.y * params.chunks_per_split;
  const int chunk_count = make_warp_uniform(ceil_div(slice.segment.row_count, chunk_size));
  const int remaining_count = chunk_count - first;
  const bool is_last_split = remaining_count <= params.chunks_per_split;
  if (remaining_count <= 0 || (!P::writes_outputs && is_last_split)) return;
  const ChunkRange range{first, min(remaining_count, params.chunks_per_split), chunk_count};
  stage_count = min(stage_count, range.count);
  if (make_warp_uniform(threadIdx.x / warpgroup_size) == 0) {
    scan_split<P>(params, slice, range, blockIdx.y, is_last_split, stage_count);
  } else {
    produce_stages<P>(params, slice, range, stage_count);
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
