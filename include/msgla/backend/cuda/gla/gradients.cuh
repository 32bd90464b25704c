// The gradients of q, k and the gate, one chunk and 64 keys per CTA, from the scans' snapshots at
// the chunk boundaries: S before each chunk, and dS after it. With dA = dO V^T:
//
//   dq = decay from the chunk's start * (dO S^T) + sum over j <= i of dA_ij k_j decay(j, i)
//   dk = decay to the chunk's end * (V dS^T)     + sum over i >= j of dA_ij q_i decay(j, i)
//
// The first terms are inter-chunk. The sums use the recursive halving of prepare.cuh, so no factor
// exceeds 1.
//
// A log-gate's gradient is the sum over all pairs of rows that it separates. There is no
// catastrophic cancellation: a row's pair with itself is omitted, and pairs that leave the chunk
// are added, not subtracted.
#pragma once

#include "msgla/backend/cuda/gla/value_reductions.cuh"
#include "msgla/backend/cuda/runtime/launch.cuh"
#include "msgla/ops/backward/gla.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <class Params>
struct GradientParams {
  using T = Params::T;

  Params forward;
  PerBranch<GlaGradients<T>, Params::branch_count> branch;
  const SquareTile<T>* d_snapshots;  // as forward.snapshots, divided by the scale
};

using Fragment2x8 = RowPair<FloatVector<8>>;

__device__ __forceinline__ Fragment2x8 operator*(const Fragment2x8& a, const Fragment2x8& b) {
  return {a.even * b.even, a.odd * b.odd};
}

__device__ __forceinline__ Fragment2x8 operator*(const Fragment2x8& a, const FloatVector<8>& b) {
  return {a.even * b, a.odd * b};
}

__device__ __forceinline__ Fragment2x8 fma(const Fragment2x8& a, const Fragment2x8& b,
                                           const Fragment2x8& c) {
  return {fma(a.even, b.even, c.even), fma(a.odd, b.odd, c.odd)};
}

/// acc += a b, where b = {left, right} holds the lane's channels 2 i and 2 i + 1.
template <Number T>
__device__ __forceinline__ void add_channels(Fragment2x8& acc, int i, const Fragment<T>& a,
                                             Pair<T> left, Pair<T> right) {
  float* targets[4] = {&acc.even.value[2 * i], &acc.even.value[2 * i + 1], &acc.odd.value[2 * i],
                       &acc.odd.value[2 * i + 1]};
  float quad[4] = {*targets[0], *targets[1], *targets[2], *targets[3]};
  mma(quad, a, left, right);
#pragma unroll
  for (int j = 0; j < 4; ++j) *targets[j] = quad[j];
}

/// One warp's 16 rows of a chunk.
template <Number T>
class RowGradients {
  using Vector = Packed<T, 8>;
  using Floats = Packed<float, 8>;
  using Square = CoreMatrixLayout<chunk_size>;
  static constexpr int warp_count = chunk_size / 16;

 public:
  /// What the warps exchange through shared memory in a step.
  struct Exchange {
    Vector keys[warp_count][2][warp_size];     // transposed; decayed to the warp's last row
    Vector queries[warp_count][2][warp_size];  // transposed; decayed from its first row
    Floats range_decays[warp_count][4];
    Floats suffix_sums[warp_count][4];  // each warp's sum of the suffix terms
    Floats prefix_sums[warp_count][4];
  };

  struct Result {
    Fragment2x8 dq, dk, d_log_gate;
  };

  /// `scores` is dA.
  __device__ __forceinline__ explicit RowGradients(SquareTile<T>& scores) : scores_(scores) {
    const auto to_floats = [](const Fragment<T>& block) {
      return bit_cast<Vector>(block).unpack();
    };
    const FloatVector<8> lower = to_floats(Square::load<false>(scores, 16 * warp_, 16 * warp_));
    const FloatVector<8> upper = to_floats(Square::load<true>(scores, 16 * warp_, 16 * warp_));
    // The lane that holds the diagonal of dA for this lane's rows.
    const int diagonal_lane = get_lane_row() * 4 + get_lane_row() / 2;
    const auto get_diagonal = [&](int index) {
      return __shfl_sync(
          full_warp_mask,
          get_lane_row() % 2 == 0 ? lower.value[2 * index] : lower.value[2 * index + 1],
          diagonal_lane);
    };
    even_even_ = get_diagonal(0);
    odd_even_ = get_diagonal(1);
    odd_odd_ = get_diagonal(3);
#pragma unroll
    for (int level = 0; level < 3; ++level) {
      float level_scores[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int column = 2 * get_lane_pair() + i % 2;
        level_scores[i] = (get_lane_row() ^ column) >> level != 1 ? 0
                          : column < get_lane_row()               ? lower.value[i]
                                                                  : upper.value[i];
      }
      level_scores_[level] = Fragment<T>::pack(level_scores);
    }
  }

  /// `dq_inter`, `dk_inter` and `state_dots` are dO S^T, V dS^T and rowsum(S dS).
  __device__ __forceinline__ Result compute_step(const RowPair<Vector>& q, const RowPair<Vector>& k,
                                                 const Fragment2x8& decay, Fragment2x8 dq_inter,
                                                 Fragment2x8 dk_inter, const float* state_dots,
                                                 Exchange& exchange) const {
    // An odd row with the even one before it.
    const FloatVector<8> adjacent_score = decay.odd * odd_even_;
    RangeState range{.dq = {0.0F, k.even.unpack() * adjacent_score},
                     .dk = {q.odd.unpack() * adjacent_score, 0.0F},
                     .prefix_decay = {decay.even, decay.even * decay.odd},
                     .suffix_decay = {decay.odd, 1.0F},
                     .range_decay = decay.even * decay.odd};
#pragma unroll
    for (int level = 0; level < 3; ++level) add_level(range, level, q, k);
    const FloatVector<8> chunk_decay = add_other_warps(range, q, k, dq_inter, dk_inter, exchange);

    const Fragment2x8 queries = unpack_rows(q);
    const Fragment2x8 keys = unpack_rows(k);
    const Fragment2x8 k_dk = keys * range.dk;
    const Fragment2x8 suffix_terms = fma(queries, range.dq, k_dk * FloatVector<8>(-1.0F));
    const Fragment2x8 d_log_gate = compute_d_log_gate(
        suffix_terms, keys * dk_inter,
        chunk_decay * ColumnAccessor<8>{8 * get_lane_pair()}.load(state_dots), exchange);
    const Fragment2x8 diagonal{even_even_, odd_odd_};
    const Fragment2x8 dk{range.dk.even + dk_inter.even, range.dk.odd + dk_inter.odd};
    return {fma(keys, diagonal, range.dq), fma(queries, diagonal, dk), d_log_gate};
  }

 private:
  struct RangeState {
    Fragment2x8 dq, dk;        // partial
    Fragment2x8 prefix_decay;  // the decay from the start of the row's range
    Fragment2x8 suffix_decay;
    FloatVector<8> range_decay;
  };

  __device__ __forceinline__ static Fragment2x8 unpack_rows(const RowPair<Vector>& rows) {
    return {rows.even.unpack(), rows.odd.unpack()};
  }

  __device__ __forceinline__ static RowPair<Vector> transpose_rows(const Fragment2x8& values) {
    RowPair<Vector> rows = pack<T>(values);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rows.even.pair[i] = transpose_8x8<T>(rows.even.pair[i]);
      rows.odd.pair[i] = transpose_8x8<T>(rows.odd.pair[i]);
    }
    return rows;
  }

  /// acc += weights[16 x 16] rows
  __device__ __forceinline__ static void add_weighted_rows(Fragment2x8& acc,
                                                           const Fragment<T>& weights,
                                                           const RowPair<Vector>& rows) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      add_channels<T>(acc, i, weights, rows.even.pair[i], rows.odd.pair[i]);
    }
  }

  __device__ __forceinline__ static FloatVector<8> shuffle_from_sibling(
      const FloatVector<8>& values, int level) {
    return FloatVector<8>::map(
        [&](float x) { return __shfl_xor_sync(full_warp_mask, x, 4 << level); }, values);
  }

  /// Rows after a boundary are the queries, and get their dq; rows before it get their dk.
  __device__ __forceinline__ void add_level(RangeState& range, int level, const RowPair<Vector>& q,
                                            const RowPair<Vector>& k) const {
    const bool is_query = (get_lane_row() >> level & 1) != 0;
    Fragment2x8 rows;
    if (is_query) {
      rows = unpack_rows(q) * range.prefix_decay;
    } else {
      rows = unpack_rows(k) * range.suffix_decay;
    }
    Fragment2x8 acc{0.0F, 0.0F};
    add_weighted_rows(acc, level_scores_[level], transpose_rows(rows));
    const FloatVector<8> sibling_decay = shuffle_from_sibling(range.range_decay, level);
    range.range_decay = range.range_decay * sibling_decay;
    if (is_query) {
      range.dq = fma(acc, range.prefix_decay, range.dq);
      range.prefix_decay = range.prefix_decay * sibling_decay;
    } else {
      range.dk = fma(acc, range.suffix_decay, range.dk);
      range.suffix_decay = range.suffix_decay * sibling_decay;
    }
  }

  /// Adds the other warps' rows, by Horner's rule, and the initial state. Decays `dk_inter` to its
  /// rows, and returns the chunk's decay.
  __device__ __forceinline__ FloatVector<8> add_other_warps(
      RangeState& range, const RowPair<Vector>& q, const RowPair<Vector>& k, Fragment2x8 earlier,
      Fragment2x8& dk_inter, Exchange& exchange) const {
    const int lane = Warp::rank();
    const auto store_transposed = [&](auto& destination, const Fragment2x8& values) {
      const RowPair<Vector> rows = transpose_rows(values);
      destination[warp_][0][lane] = rows.even;
      destination[warp_][1][lane] = rows.odd;
    };
    if (warp_ < warp_count - 1) {
      store_transposed(exchange.keys, unpack_rows(k) * range.suffix_decay);
    }
    if (warp_ > 0) store_transposed(exchange.queries, unpack_rows(q) * range.prefix_decay);
    if (get_lane_row() == 0) exchange.range_decays[warp_][lane] = Floats::pack(range.range_decay);
    __syncthreads();

    const auto get_warp_decay = [&](int warp) {
      return Floats(exchange.range_decays[warp][get_lane_pair()]).unpack();
    };
    FloatVector<8> decay = range.range_decay;
#pragma unroll
    for (int other_warp = 0; other_warp < warp_count - 1; ++other_warp) {
      if (other_warp >= warp_) break;
      earlier = earlier * get_warp_decay(other_warp);
      decay = decay * get_warp_decay(other_warp);
      add_weighted_rows(earlier, Square::load<false>(scores_, 16 * warp_, 16 * other_warp),
                        {exchange.keys[other_warp][0][lane], exchange.keys[other_warp][1][lane]});
    }
    range.dq = fma(earlier, range.prefix_decay, range.dq);

    Fragment2x8 later{0.0F, 0.0F};
    FloatVector<8> later_decay = 1.0F;
#pragma unroll
    for (int other_warp = warp_count - 1; other_warp > 0; --other_warp) {
      if (other_warp <= warp_) break;
      later = later * get_warp_decay(other_warp);
      later_decay = later_decay * get_warp_decay(other_warp);
      add_weighted_rows(
          later, Square::load<true>(scores_, 16 * other_warp, 16 * warp_),
          {exchange.queries[other_warp][0][lane], exchange.queries[other_warp][1][lane]});
    }
    range.dk = fma(later, range.suffix_decay, range.dk);
    dk_inter = dk_inter * range.suffix_decay * later_decay;
    return decay * later_decay;
  }

  /// For each row: the sum of `suffix_terms` from it on, that of `prefix_terms` before it, and
  /// `crossing_term`, for the pairs that span the chunk.
  __device__ __forceinline__ Fragment2x8 compute_d_log_gate(const Fragment2x8& suffix_terms,
                                                            const Fragment2x8& prefix_terms,
                                                            const FloatVector<8>& crossing_term,
                                                            Exchange& exchange) const {
    FloatVector<8> suffix_sum = suffix_terms.even + suffix_terms.odd;
    FloatVector<8> prefix_sum = prefix_terms.even + prefix_terms.odd;
    const Fragment2x8 lane_sums{suffix_sum, suffix_terms.odd + prefix_terms.even};
    FloatVector<8> outside_sum = crossing_term;
#pragma unroll
    for (int level = 0; level < 3; ++level) {
      const FloatVector<8> sibling_suffix_sum = shuffle_from_sibling(suffix_sum, level);
      const FloatVector<8> sibling_prefix_sum = shuffle_from_sibling(prefix_sum, level);
      outside_sum = outside_sum +
                    ((get_lane_row() >> level & 1) != 0 ? sibling_prefix_sum : sibling_suffix_sum);
      suffix_sum = suffix_sum + sibling_suffix_sum;
      prefix_sum = prefix_sum + sibling_prefix_sum;
    }
    if (get_lane_row() == 0) {
      exchange.suffix_sums[warp_][get_lane_pair()] = Floats::pack(suffix_sum);
      exchange.prefix_sums[warp_][get_lane_pair()] = Floats::pack(prefix_sum);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < warp_count - 1; ++i) {
      const Floats sum = i < warp_ ? exchange.prefix_sums[i][get_lane_pair()]
                                   : exchange.suffix_sums[i + 1][get_lane_pair()];
      outside_sum = outside_sum + sum.unpack();
    }
    return {lane_sums.even + outside_sum, lane_sums.odd + outside_sum};
  }

  SquareTile<T>& scores_;
  const int warp_ = threadIdx.x / warp_size;
  float even_even_, odd_even_, odd_odd_;  // dA among the lane's two rows
  Fragment<T> level_scores_[3];           // dA + dA^T, for the pairs across each level's boundaries
};

/// Reuses the shared memory of ValueReductions for its results, so that they occupy no registers.
template <Number T>
struct GradientSharedStorage {
  static constexpr int step_count = 64 / keys_per_step;

  /// A 64 x 64 accumulator, spilled in each thread's register order.
  struct SpilledAccumulator {
    float4 quads[8][warpgroup_size];

    __device__ __forceinline__ void store(const Accumulator& acc) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float* quad = acc.value + 4 * i;
        quads[i][threadIdx.x] = {quad[0], quad[1], quad[2], quad[3]};
      }
    }

    [[nodiscard]] __device__ __forceinline__ Fragment2x8 load(int step) const {
      Fragment2x8 rows;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float4 quad = quads[4 * step + i][threadIdx.x];
        rows.even.value[2 * i] = quad.x;
        rows.even.value[2 * i + 1] = quad.y;
        rows.odd.value[2 * i] = quad.z;
        rows.odd.value[2 * i + 1] = quad.w;
      }
      return rows;
    }
  };

  SpilledAccumulator dq_inter, dk_inter;
  SquareTile<T> scores;
  float state_dots[64];
  RowGradients<T>::Exchange exchange;

  template <class Params>
  __device__ __forceinline__ void store(const ValueReductions<Params>& reductions) {
    dq_inter.store(reductions.dq_inter);
    dk_inter.store(reductions.dk_inter);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      CoreMatrixLayout<chunk_size>::store(scores, threadIdx.x / warp_size * 16, 16 * i,
                                          Fragment<T>::pack(reductions.scores.value + 8 * i));
    }
    reductions.store_state_dots(state_dots);
    __syncthreads();
  }
};

template <class Params, class T = Params::T>
inline constexpr std::size_t gradient_shared_bytes =
    max(ValueReductions<Params>::shared_bytes, sizeof(GradientSharedStorage<T>));

template <class Params>
__global__ void __launch_bounds__(warpgroup_size, sizeof(typename Params::T) == 2 ? 2 : 1)
    gradient_kernel(const __grid_constant__ GradientParams<Params> gradient_params) {
  using T = Params::T;
  const Params& params = gradient_params.forward;
  const auto chunk = Chunk<Params>::from_cta_index(params, blockIdx.x / Params::key_tile_count);
  const int key_tile = blockIdx.x % Params::key_tile_count;
  const LaneRows& lane_rows = chunk.lane_rows;
  if (make_warp_uniform(chunk.row_count) <= 0 || 64 * key_tile >= lane_rows.key_count) {
    sync_before_early_exit();
    return;
  }
  sync_and_launch_dependents();
  const auto& branch = chunk.branch;
  const GlaGradients<T>& out = gradient_params.branch[&branch - &params.branch[0]];

  lane_rows.prefetch(branch.q, 64 * key_tile);
  lane_rows.prefetch(branch.k, 64 * key_tile);
  if constexpr (requires { branch.gate.values; }) {
    lane_rows.prefetch(branch.gate.values, 64 * key_tile);
  }

  const auto slice_values = [&](Rows<const T> values) {
    return values.slice(chunk.first_row, make_warp_uniform(chunk.row_count))
        .columns(chunk.head * params.value_dim, params.value_dim);
  };
  const Index snapshot = chunk.chunk_index * params.get_snapshot_tile_count() + key_tile;
  const ValueReductions<Params> reductions({slice_values(branch.v), slice_values(out.d_out),
                                            params.snapshots + snapshot,
                                            gradient_params.d_snapshots + snapshot});

  const DecayLoader<typename Params::Gate, Params::is_aligned> gate(branch.gate, lane_rows);
  auto& shared = *get_dynamic_shared<GradientSharedStorage<T>>();
  shared.store(reductions);
  const RowGradients<T> gradients(shared.scores);
#pragma unroll 1
  for (int step = 0; step < shared.step_count; ++step) {
    const int key = 64 * key_tile + step * keys_per_step;
    if (key >= lane_rows.key_count) break;
    const auto q = lane_rows.load<Params::is_aligned>(branch.q, key);
    const auto k = lane_rows.load<Params::is_aligned>(branch.k, key);
    const Fragment2x8 decay = gate.compute(gate.prefetch(key), key);
    const Fragment2x8 derivative{branch.gate.compute_derivative(decay.even),
                                 branch.gate.compute_derivative(decay.odd)};
    const auto result =
        gradients.compute_step(q, k, decay, shared.dq_inter.load(step), shared.dk_inter.load(step),
                               shared.state_dots + step * keys_per_step, shared.exchange);
    const FloatVector<8> scale = params.scale;
    lane_rows.store<Params::is_aligned>(out.dq, key, result.dq * scale);
    lane_rows.store<Params::is_aligned>(out.dk, key, result.dk * scale);
    lane_rows.store<Params::is_aligned>(out.d_gate, key, result.d_log_gate * derivative * scale);
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
