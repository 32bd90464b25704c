// What the attention kernels have in common: their parameters, and the operands of a chunk.
#pragma once

#include "msgla/backend/cuda/arch/wgmma.cuh"
#include "msgla/ops/gla.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

inline constexpr int chunk_size = 64;
inline constexpr int block_v = 64;  // value channels per CTA: one slice of the state

/// Key channels are independent and their outputs add, so wide heads are processed in blocks of
/// this many keys, which fit a CTA.
template <Number T>
constexpr int get_block_k(int key_dim) {
  return min(round_up(key_dim, 64), std::same_as<T, float> ? 64 : 256);
}

/// The chunk's row at `position` of a tile. In each 16 rows the even ones come first, so that a
/// lane holds two adjacent rows.
__device__ constexpr int get_chunk_row(int position) {
  return position / 16 * 16 + position % 8 * 2 + position % 16 / 8;
}

/// With these, a chunk is O = Q' S + A V and S = Diag(decay) S + K'^T V. Their layout in global
/// memory is the scan's in shared memory: CoreMatrixLayout, with rows in the order of
/// get_chunk_row.
template <Number T, int BlockK>
struct alignas(128) ChunkOperands {
  T keys[chunk_size * BlockK];  // K': k, decayed to the chunk's end
  float decay[BlockK];
  T queries[chunk_size * BlockK];     // Q': q, decayed from the chunk's start
  T scores[chunk_size * chunk_size];  // A
};

/// The transition of one slice of the state over a split of a sequence: S = Diag(decay) S + addend.
template <int BlockK>
struct alignas(128) SplitState {
  float addend[BlockK * block_v];  // in the order of the scan's registers
  float decay[BlockK];
};

/// 64 x 64 values in CoreMatrixLayout.
template <Number T>
using SquareTile = T[64 * 64];

/// Training saves the state at each chunk boundary as [slice][key / 64] square tiles of value
/// channels by keys. This is the key at `position`: in this order, the scan's lanes store complete
/// vectors.
__device__ constexpr int get_snapshot_key(int position) {
  return position / 32 * 32 + position % 8 / 2 * 8 + position % 32 / 8 * 2 + position % 2;
}

/// One key block of an Attention call. Kernels depend on the head sizes only through these
/// parameters.
template <Number Scalar, int BlockK, bool IsAligned, class GateType, int N>
struct GlaParams {
  using T = Scalar;
  using Gate = GateType;
  static constexpr int block_k = BlockK;
  static constexpr int key_tile_count = block_k / 64;
  static constexpr int branch_count = N;
  static constexpr bool is_aligned = IsAligned;  // head sizes are multiples of vector_width

  struct Branch : GlaBranch<T, Gate> {
    const Segment* segments;
    int chunk_capacity;  // per head

    /// For PointerVisitor.
    void visit_members(auto& visit) {
      static_assert(sizeof(Branch) == sizeof(GlaBranch<T, Gate>) + 2 * sizeof(void*));
      visit(static_cast<GlaBranch<T, Gate>&>(*this));
      visit(segments);
    }
  };

  PerBranch<Branch, N> branch;
  int sequence_count;
  int key_dim;
  int value_dim;
  int first_key;
  float scale;
  bool can_read_early;
  int chunks_per_split;  // of a segment
  ChunkOperands<T, block_k>* chunk_operands;
  SplitState<block_k>* split_states;
  SquareTile<T>* snapshots;

  [[nodiscard]] MSGLA_HOST_DEVICE int get_slice_count() const {
    return ceil_div(value_dim, block_v);
  }
  [[nodiscard]] MSGLA_HOST_DEVICE Index get_snapshot_tile_count() const {
    return get_slice_count() * key_tile_count;
  }
  [[nodiscard]] __device__ int get_key_count() const { return min(key_dim - first_key, block_k); }
  [[nodiscard]] MSGLA_HOST_DEVICE bool is_last_key_block() const {
    return first_key + block_k >= key_dim;
  }
  [[nodiscard]] __device__ WriteMode get_write_mode() const {
    return first_key > 0 ? WriteMode::add : WriteMode::assign;
  }

  struct BranchIndex {
    const Branch& branch;
    int first_chunk_index;  // of the branch, in chunk_operands
    int index;              // within the branch
  };

  /// Locates entry `index` of a list that has get_count(branch) entries for each branch.
  template <class GetCount>
  __device__ __forceinline__ BranchIndex locate(int index, GetCount get_count) const {
    int b = 0;
    int first_chunk_index = 0;
    for (; b + 1 < N && index >= get_count(branch[b]); ++b) {
      index -= get_count(branch[b]);
      first_chunk_index += branch[b].head_count * branch[b].chunk_capacity;
    }
    return {branch[b], first_chunk_index, index};
  }
};

/// The index of a segment's first chunk. Each sequence adds one, as its last chunk may be partial.
__device__ __forceinline__ int get_first_chunk_index(const Segment& segment, int sequence_index) {
  return segment.first_row / chunk_size + sequence_index;
}

/// Safe before grid_dependency_sync(): it bypasses L1, which may hold the previous plan.
__device__ __forceinline__ Segment load_segment_early(const Segment& segment) {
  return {{__ldcg(&segment.sequence.state_index), 0, 0},
          __ldcg(&segment.first_row),
          __ldcg(&segment.row_count),
          0,
          0};
}

/// The slice of the state that a CTA processes: `block_v` columns of one head of one sequence.
template <class Params>
struct StateSlice {
  const Params::Branch& branch;
  Segment segment;
  int head;
  int slice;
  int first_chunk_index;

  /// CTAs are ordered by branch, sequence, head and slice, so that those with the same chunk
  /// operands run together.
  __device__ __forceinline__ static StateSlice from_cta_index(const Params& params, int cta_index) {
    const int slice_count = params.get_slice_count();
    const auto location = params.locate(cta_index / slice_count, [&](const auto& candidate) {
      return candidate.head_count * params.sequence_count;
    });
    const int head = location.index % location.branch.head_count;
    const int sequence_index = location.index / location.branch.head_count;
    const Segment segment = load_segment_early(location.branch.segments[sequence_index]);
    return {location.branch, segment, head, cta_index % slice_count,
            location.first_chunk_index + head * location.branch.chunk_capacity +
                get_first_chunk_index(segment, sequence_index)};
  }

  [[nodiscard]] __device__ int get_key_column(const Params& params) const {
    return head * params.key_dim + params.first_key;
  }

  [[nodiscard]] __device__ int get_value_column(const Params& params) const {
    return head * params.value_dim + slice * block_v;
  }

  /// The head's buffer. Requires that `branch.deferred_updates` is not null.
  [[nodiscard]] __device__ DeferredUpdates get_deferred_updates(const Params& params) const {
    return {branch.deferred_updates[segment.sequence.state_index] +
                head * DeferredUpdates::get_float_count(params.key_dim, params.value_dim),
            params.key_dim, params.value_dim};
  }

  /// The number of deferred updates, from the counter of the slice's `column`.
  [[nodiscard]] __device__ int get_deferred_count(const Params& params, int column) const {
    const int channel = slice * block_v + column;
    if (branch.deferred_updates.data == nullptr || channel >= params.value_dim) return 0;
    return static_cast<int>(__ldcg(get_deferred_updates(params).get_step_counts() + channel));
  }

  /// Takes effect only in the last key block, as all key blocks read the same counts.
  __device__ void set_deferred_count(const Params& params, int column, int step_count) const {
    const int channel = slice * block_v + column;
    if (branch.deferred_updates.data == nullptr || channel >= params.value_dim ||
        !params.is_last_key_block()) {
      return;
    }
    get_deferred_updates(params).get_step_counts()[channel] = static_cast<float>(step_count);
  }

  [[nodiscard]] __device__ Rows<float> get_state(const Params& params) const {
    return {branch.state[segment.sequence.state_index] +
                Index{get_key_column(params)} * params.value_dim + slice * block_v,
            params.get_key_count(), min(params.value_dim - slice * block_v, block_v),
            params.value_dim};
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
