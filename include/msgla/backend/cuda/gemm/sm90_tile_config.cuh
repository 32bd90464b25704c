// The compile-time configuration that the parts of the sm_90a GEMM share.
#pragma once

#include "msgla/backend/cuda/arch/tma.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

inline constexpr int max_sm90_group_size = 4;

/// A tile is `TileM` rows of x by `TileN` rows of the weights. With a `PairOffset`, the second half
/// of those rows lies that far after the first. With `IsFp8`, each Scalar holds two e4m3 values.
template <Number Scalar, int TileM, int TileN, int StageCount, int PairOffset, bool IsFp8 = false>
struct Sm90TileConfig {
  using T = Scalar;
  static constexpr int tile_m = TileM;
  static constexpr int tile_n = TileN;
  static constexpr int stage_count = StageCount;
  static constexpr int pair_offset = PairOffset;
  static constexpr bool is_fp8 = IsFp8;
  static constexpr int outputs_per_tile = PairOffset > 0 ? TileN / 2 : TileN;
  static constexpr int consumer_warp_count = TileM / 16;
  static constexpr int thread_count = (consumer_warp_count + 1) * warp_size;  // and a producer
  static constexpr int cluster_size = TileN == 256 ? 2 : 1;  // along M; it shares the weights

  /// Whether a tile with `remaining_outputs` from its first column on needs only one TMA box of
  /// accumulators. The gate's rank gives the input projections such a last tile.
  MSGLA_HOST_DEVICE static constexpr bool is_narrow_tile(int remaining_outputs) {
    return PairOffset == 0 && !IsFp8 && TileN > box_cols && remaining_outputs <= box_cols;
  }

  __device__ static int get_cluster_rank() { return blockIdx.x % cluster_size; }
};

/// The origin of an output tile.
struct TileCoord {
  int gemm_index;
  int row;
  int column;
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
