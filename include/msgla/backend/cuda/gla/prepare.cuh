// Computes each chunk's ChunkOperands, stably for any gates.
//
// A score is q_i . k_j times the decays of rows j + 1 to i. Split the chunk recursively in halves:
// j and i are on opposite sides of exactly one boundary. Decaying k_j to that boundary and q_i from
// it makes the scores across it one MMA, in which no factor exceeds 1. Each level's decays are the
// previous level's times the total of the sibling range, so one exp per value suffices.
#pragma once

#include "msgla/backend/cuda/gla/chunk.cuh"
#include "msgla/backend/cuda/runtime/launch.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// One warp's 16 rows of a chunk.
template <Number T, int BlockK>
class ChunkOperandBuilder {
  using Vector = Packed<T, 8>;
  static constexpr int warp_count = chunk_size / 16;

 public:
  /// What the warps exchange through shared memory in a step.
  struct Exchange {
    Vector keys[warp_count - 1][2][warp_size];  // decayed to the end of their warp's rows
    Packed<float, 8> range_decays[warp_count][4];
  };

  __device__ explicit ChunkOperandBuilder(ChunkOperands<T, BlockK>& out) : out_(out) {}

  __device__ __forceinline__ void run_step(int first_key, const RowPair<Vector>& q,
                                           const RowPair<Vector>& k,
                                           const RowPair<FloatVector<8>>& decay,
                                           Exchange& exchange) {
    score_adjacent_rows(q, k, decay);
#pragma unroll
    for (int level = 0; level < 3; ++level) score_level(level);
    score_earlier_warps(exchange);
    const int key = first_key + 8 * get_lane_pair();
    store(pack<T>(q_), out_.queries, key);
    store(pack<T>(k_), out_.keys, key);
    if (warp_ == 0 && get_lane_row() == 0) ColumnAccessor<8>{key}.store(out_.decay, range_decay_);
  }

  __device__ __forceinline__ void store_scores() const {
    float diagonal_block[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = 2 * get_lane_pair() + i % 2;
      const int xor_distance = get_lane_row() ^ column;
      const float level_score = xor_distance >= 4   ? level_scores_[2][i]
                                : xor_distance >= 2 ? level_scores_[1][i]
                                                    : level_scores_[0][i];
      diagonal_block[i] = column < get_lane_row()                  ? level_score
                          : column == get_lane_row() && i / 2 != 2 ? adjacent_scores_[i]
                                                                   : 0.0F;
    }
#pragma unroll
    for (int other_warp = 0; other_warp < warp_count; ++other_warp) {
      Fragment<T> block{};
      if (other_warp == warp_) block = Fragment<T>::pack(diagonal_block);
      if (other_warp < warp_count - 1 && other_warp < warp_) {
        block = Fragment<T>::pack(cross_warp_scores_[other_warp % (warp_count - 1)]);
      }
      CoreMatrixLayout<chunk_size>::store(out_.scores, 16 * warp_, 16 * other_warp, block);
    }
  }

 private:
  /// A row with itself, and an odd row with the even one before it.
  __device__ __forceinline__ void score_adjacent_rows(const RowPair<Vector>& q,
                                                      const RowPair<Vector>& k,
                                                      const RowPair<FloatVector<8>>& decay) {
    const FloatVector<8> odd_query = q.odd.unpack() * decay.odd;
    const RowPair<Vector> decayed{q.even, Vector::pack(odd_query)};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      mma(adjacent_scores_, get_half(decayed, i), k.even.pair[2 * i], k.even.pair[2 * i + 1]);
      mma(adjacent_scores_ + 4, get_half(q, i), k.odd.pair[2 * i], k.odd.pair[2 * i + 1]);
    }
    q_ = {q.even.unpack() * decay.even, odd_query * decay.even};
    k_ = {k.even.unpack() * decay.odd, k.odd.unpack()};
    range_decay_ = decay.even * decay.odd;
  }

  /// Merges ranges of 2 << level rows. Rows before a boundary are the keys, and rows after it the
  /// queries.
  __device__ __forceinline__ void score_level(int level) {
    const bool is_query = (get_lane_row() >> level & 1) != 0;
    const auto select = [&](float query, float key) { return is_query ? query : key; };
    const RowPair<Vector> rows = pack<T>({FloatVector<8>::map(select, q_.even, k_.even),
                                          FloatVector<8>::map(select, q_.odd, k_.odd)});
    add_scores(level_scores_[level], rows, rows);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float sibling_decay =
          __shfl_xor_sync(full_warp_mask, range_decay_.value[i], 4 << level);
      range_decay_.value[i] *= sibling_decay;
      if (is_query) {
        q_.even.value[i] *= sibling_decay;
        q_.odd.value[i] *= sibling_decay;
      } else {
        k_.even.value[i] *= sibling_decay;
        k_.odd.value[i] *= sibling_decay;
      }
    }
  }

  /// Leaves q_ and k_ decayed to the chunk's ends, and in warp 0 the chunk's decay in range_decay_.
  __device__ __forceinline__ void score_earlier_warps(Exchange& exchange) {
    const int lane = Warp::rank();
    if (warp_ < warp_count - 1) {
      exchange.keys[warp_][0][lane] = Vector::pack(k_.even);
      exchange.keys[warp_][1][lane] = Vector::pack(k_.odd);
    }
    if (get_lane_row() == 0) {
      exchange.range_decays[warp_][lane] = Packed<float, 8>::pack(range_decay_);
    }
    __syncthreads();
#pragma unroll
    for (int other_warp = warp_count - 1; other_warp >= 0; --other_warp) {
      if (other_warp == warp_) continue;
      const FloatVector<8> range_decay =
          Packed<float, 8>(exchange.range_decays[other_warp][get_lane_pair()]).unpack();
      if (other_warp < warp_count - 1 && other_warp < warp_) {
        const auto& keys = exchange.keys[other_warp % (warp_count - 1)];
        add_scores<T>(cross_warp_scores_[other_warp % (warp_count - 1)], pack<T>(q_),
                      {keys[0][lane], keys[1][lane]});
        q_ = {q_.even * range_decay, q_.odd * range_decay};
      } else {
        k_ = {k_.even * range_decay, k_.odd * range_decay};
        range_decay_ = range_decay_ * range_decay;
      }
    }
  }

  __device__ __forceinline__ void store(const RowPair<Vector>& rows, T* tile, int key) const {
    T* destination = tile + CoreMatrixLayout<BlockK>::get_offset(16 * warp_ + get_lane_row(), key);
    rows.even.store(destination);
    rows.odd.store(destination + CoreMatrixLayout<BlockK>::vertical_stride);
  }

  ChunkOperands<T, BlockK>& out_;
  const int warp_ = threadIdx.x / warp_size;
  RowPair<FloatVector<8>> q_;   // decayed from the start of the row's range
  RowPair<FloatVector<8>> k_;   // decayed to its end
  FloatVector<8> range_decay_;  // the decay of the entire range
  float adjacent_scores_[8] = {};
  float level_scores_[3][8] = {};
  float cross_warp_scores_[warp_count - 1][8] = {};
};

template <class Params>
__global__ void __launch_bounds__(warpgroup_size, sizeof(typename Params::T) == 2 ? 3 : 1)
    prepare_kernel(const __grid_constant__ Params params) {
  using Builder = ChunkOperandBuilder<typename Params::T, Params::block_k>;
  __shared__ typename Builder::Exchange exchange[2];

  if (!params.can_read_early) grid_dependency_sync();
  const auto chunk = Chunk<Params>::from_cta_index(params, blockIdx.x);
  if (chunk.row_count <= 0) {
    sync_before_early_exit();
    return;
  }
  sync_and_launch_dependents();
  const auto& branch = chunk.branch;
  const LaneRows& lane_rows = chunk.lane_rows;
  auto next_q = lane_rows.load<Params::is_aligned>(branch.q, 0);
  auto next_k = lane_rows.load<Params::is_aligned>(branch.k, 0);
  const DecayLoader<typename Params::Gate, Params::is_aligned> gate(branch.gate, lane_rows);
  auto next_gate = gate.prefetch(0);
  Builder builder(params.chunk_operands[chunk.chunk_index]);
#pragma unroll 2
  for (int key = 0; key < Params::block_k; key += keys_per_step) {
    const auto q = next_q;
    const auto k = next_k;
    const auto prefetched = next_gate;
    next_q = lane_rows.load<Params::is_aligned>(branch.q, key + keys_per_step);
    next_k = lane_rows.load<Params::is_aligned>(branch.k, key + keys_per_step);
    next_gate = gate.prefetch(key + keys_per_step);
    builder.run_step(key, q, k, gate.compute(prefetched, key), exchange[key / keys_per_step % 2]);
  }
  builder.store_scores();
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
