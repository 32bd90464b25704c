// How a CTA reads one chunk of one head: a warp has 16 rows, and a lane has two adjacent rows by 8
// channels.
#pragma once

#include "msgla/backend/cuda/gla/params.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

inline constexpr int keys_per_step = 32;  // key channels that a warp covers per step

/// A lane's even and odd row.
template <class V>
struct RowPair {
  V even;
  V odd;
};

/// The rows and the columns that a lane accesses.
struct LaneRows {
  int row;        // the even one
  int row_count;  // rows from `row` to the segment's end; may be negative
  int column;     // first of the key block
  int key_count;  // in the key block

  template <bool Aligned, class T>
  __device__ __forceinline__ RowPair<Packed<T, 8>> load(Rows<const T> rows, int first_key) const {
    const int key = first_key + 8 * get_lane_pair();
    const T* source = rows[row] + column + key;
    return {
        Packed<T, 8>::template load_partial<Aligned>(source, row_count > 0 ? key_count - key : 0),
        Packed<T, 8>::template load_partial<Aligned>(source + rows.stride,
                                                     row_count > 1 ? key_count - key : 0)};
  }

  /// Prefetches 64 channels of the lanes' rows into L2.
  template <class T>
  __device__ __forceinline__ void prefetch(Rows<const T> rows, int first_key) const {
    const int key = first_key + get_lane_pair() / 2 * keys_per_step;
    if (get_lane_pair() % 2 >= row_count || key >= key_count) return;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(rows[row + get_lane_pair() % 2] + column + key));
  }

  template <bool Aligned, class T>
  __device__ __forceinline__ void store(Rows<T> rows, int first_key,
                                        const RowPair<FloatVector<8>>& values) const {
    const int key = first_key + 8 * get_lane_pair();
    T* destination = rows[row] + column + key;
    Packed<T, 8>::pack(values.even)
        .template store_partial<Aligned>(destination, row_count > 0 ? key_count - key : 0);
    Packed<T, 8>::pack(values.odd)
        .template store_partial<Aligned>(destination + rows.stride,
                                         row_count > 1 ? key_count - key : 0);
  }
};

template <Number T>
__device__ __forceinline__ RowPair<Packed<T, 8>> pack(const RowPair<FloatVector<8>>& rows) {
  return {Packed<T, 8>::pack(rows.even), Packed<T, 8>::pack(rows.odd)};
}

/// Half `i` of a lane's 8 channels. An MMA may reduce over its channels in any order.
template <Number T>
__device__ __forceinline__ Fragment<T> get_half(const RowPair<Packed<T, 8>>& rows, int i) {
  return {{rows.even.pair[2 * i], rows.odd.pair[2 * i], rows.even.pair[2 * i + 1],
           rows.odd.pair[2 * i + 1]}};
}

/// acc[16 x 16] += queries keys^T
template <Number T>
__device__ __forceinline__ void add_scores(float* acc, const RowPair<Packed<T, 8>>& queries,
                                           const RowPair<Packed<T, 8>>& keys) {
#pragma unroll
  for (int i = 0; i < 2; ++i) mma(acc, get_half(queries, i), get_half(keys, i));
}

/// Computes a lane's decays, which are 1 past the last row. `prefetch` runs one step ahead.
template <class Gate, bool Aligned>
class DecayLoader;

template <class T, bool Aligned>
class DecayLoader<LogGate<T>, Aligned> {
 public:
  using Prefetched = RowPair<Packed<T, 8>>;

  __device__ DecayLoader(const LogGate<T>& gate, const LaneRows& lane_rows)
      : gate_(gate), lane_rows_(lane_rows) {}

  __device__ __forceinline__ Prefetched prefetch(int first_key) const {
    return lane_rows_.load<Aligned>(gate_.values, first_key);
  }

  __device__ __forceinline__ RowPair<FloatVector<8>> compute(const Prefetched& log_gates,
                                                             int /*first_key*/) const {
    return {exp(log_gates.even.unpack()), exp(log_gates.odd.unpack())};
  }

 private:
  const LogGate<T>& gate_;
  const LaneRows& lane_rows_;
};

/// Expands the gate on tensor cores. A lane has ranks 4c to 4c + 3, and column g of MMA i is
/// channel 4g + i, so that every load is a vector and each lane gets its 8 channels.
template <class T, bool Aligned>
class DecayLoader<LowRankGate<T>, Aligned> {
 public:
  struct Prefetched {};

  __device__ DecayLoader(const LowRankGate<T>& gate, const LaneRows& lane_rows)
      : gate_(gate), lane_rows_(lane_rows) {
    const T* source = gate.latent[lane_rows.row] + 4 * get_lane_pair();
    const auto even = Packed<T, 4>::template load_partial<true>(source, lane_rows.row_count);
    const auto odd = Packed<T, 4>::template load_partial<true>(source + gate.latent.stride,
                                                               lane_rows.row_count - 1);
    latent_ = {{even.pair[0], odd.pair[0], even.pair[1], odd.pair[1]}};
  }

  __device__ __forceinline__ Prefetched prefetch(int /*first_key*/) const { return {}; }

  __device__ __forceinline__ RowPair<FloatVector<8>> compute(Prefetched /*nothing*/,
                                                             int first_key) const {
    FloatVector<4> up[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      up[r] = load_floats<4>(gate_.up[4 * get_lane_pair() + r], first_key + 4 * get_lane_row());
    }
    const FloatVector<8> bias = load_floats<8>(gate_.bias, first_key + 8 * get_lane_pair());
    RowPair<FloatVector<8>> logits;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float acc[4] = {bias.value[i], bias.value[i + 4], bias.value[i], bias.value[i + 4]};
      mma(acc, latent_, pack_pair<T>(up[0].value[i], up[1].value[i]),
          pack_pair<T>(up[2].value[i], up[3].value[i]));
      logits.even.value[i] = acc[0];
      logits.even.value[i + 4] = acc[1];
      logits.odd.value[i] = acc[2];
      logits.odd.value[i + 4] = acc[3];
    }
    // A clamp_min of 0 makes the decay 1.
    return {compute_decay(logits.even, lane_rows_.row_count > 0 ? gate_.clamp_min : 0.0F),
            compute_decay(logits.odd, lane_rows_.row_count > 1 ? gate_.clamp_min : 0.0F)};
  }

 private:
  template <int Count>
  __device__ __forceinline__ FloatVector<Count> load_floats(const float* row, int key) const {
    return Packed<float, Count>::template load_partial<Aligned>(row + lane_rows_.column + key,
                                                                lane_rows_.key_count - key)
        .unpack();
  }

  const LowRankGate<T>& gate_;
  const LaneRows& lane_rows_;
  Fragment<T> latent_;
};

/// Returns the last sequence whose first chunk is at or before `chunk_index`. Warp-collective.
__device__ __forceinline__ int find_sequence(const Segment* segments, int sequence_count,
                                             int chunk_index) {
  int sequences_before = 0;
  for (int i = Warp::rank(); i < sequence_count; i += warp_size) {
    const int first_chunk_index = get_first_chunk_index(load_segment_early(segments[i]), i);
    sequences_before += first_chunk_index <= chunk_index ? 1 : 0;
  }
  return __reduce_add_sync(full_warp_mask, sequences_before) - 1;
}

template <class Params>
struct Chunk {
  const Params::Branch& branch;
  int head;
  int chunk_index;  // in chunk_operands
  int first_row;
  int row_count;       // to the segment's end; at most 0 for a reserved chunk that is unused
  LaneRows lane_rows;  // of q, k and the gate

  __device__ __forceinline__ static Chunk from_cta_index(const Params& params, int cta_index) {
    const auto [branch, first_chunk_index, index] = params.locate(
        cta_index,
        [](const auto& candidate) { return candidate.head_count * candidate.chunk_capacity; });
    const int head = index % branch.head_count;
    const int chunk_index = index / branch.head_count;
    const int sequence_index = find_sequence(branch.segments, params.sequence_count, chunk_index);
    const Segment segment = load_segment_early(branch.segments[sequence_index]);
    const int first_row =
        (chunk_index - get_first_chunk_index(segment, sequence_index)) * chunk_size;
    const int row = first_row + threadIdx.x / warp_size * 16 + 2 * get_lane_row();
    return {branch,
            head,
            first_chunk_index + head * branch.chunk_capacity + chunk_index,
            segment.first_row + first_row,
            segment.row_count - first_row,
            {segment.first_row + row, segment.row_count - row,
             head * params.key_dim + params.first_key, params.get_key_count()}};
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
