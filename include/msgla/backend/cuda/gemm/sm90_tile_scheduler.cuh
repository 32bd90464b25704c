// Assigns the output tiles of a grouped GEMM to persistent CTAs, round-robin by cluster.
#pragma once

#include "msgla/backend/cuda/gemm/activity.cuh"
#include "msgla/backend/cuda/gemm/sm90_tile_config.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <class Config>
class Sm90TileScheduler {
  static constexpr int swizzle_rows = 8;

  /// Narrow tiles that go last balance the load. With the widest tiles, x would have left L2.
  static constexpr bool defers_narrow_tiles = Config::tile_n == 128 && Config::pair_offset == 0;

 public:
  struct Params {
    struct Problem {
      Rows<const Segment> segments;
      int row_tile_count;         // of a cluster's height
      int column_tile_counts[2];  // in the first pass over all GEMMs, and in the second
    };

    Problem problems[max_sm90_group_size];
    int gemm_count = 0;

    void add(const auto& gemm) {
      const auto output_count = static_cast<int>(gemm.y.cols);
      const int column_tile_count = ceil_div(output_count, Config::outputs_per_tile);
      const int last_width = output_count - (column_tile_count - 1) * Config::outputs_per_tile;
      const int deferred_count = defers_narrow_tiles && Config::is_narrow_tile(last_width) ? 1 : 0;
      problems[gemm_count++] = {
          gemm.segments,
          static_cast<int>(ceil_div(gemm.x.rows, Config::tile_m * Config::cluster_size)),
          {column_tile_count - deferred_count, deferred_count}};
    }

    [[nodiscard]] int count_tiles() const {
      int count = 0;
      for (int i = 0; i < gemm_count; ++i) {
        const Problem& problem = problems[i];
        count += problem.row_tile_count * Config::cluster_size *
                 (problem.column_tile_counts[0] + problem.column_tile_counts[1]);
      }
      return count;
    }
  };

  __device__ explicit Sm90TileScheduler(const Params& params) : params_(params) {
    for (int i = 0; i < params.gemm_count; ++i) {
      active_gemm_mask_ |= is_gemm_active(params.problems[i].segments) ? 1 << i : 0;
    }
  }

  /// Calls visit(TileCoord) for this CTA's tiles. They go down `swizzle_rows` before they go right,
  /// so that the tiles in flight share both operands in L2.
  template <class Visit>
  __device__ __forceinline__ void for_each_tile(Visit visit) const {
    int tile = blockIdx.x / Config::cluster_size;
    for (int i = 0; i < (defers_narrow_tiles ? 2 : 1) * params_.gemm_count; ++i) {
      const int pass = i < params_.gemm_count ? 0 : 1;
      const int gemm_index = i - pass * params_.gemm_count;
      if ((active_gemm_mask_ >> gemm_index & 1) == 0) continue;
      const auto& problem = params_.problems[gemm_index];
      const int column_tile_count = problem.column_tile_counts[pass];
      const int tile_count = problem.row_tile_count * column_tile_count;
      for (; tile < tile_count; tile += gridDim.x / Config::cluster_size) {
        const int first_row_tile = tile / (swizzle_rows * column_tile_count) * swizzle_rows;
        const int height = min(problem.row_tile_count - first_row_tile, swizzle_rows);
        const int index = tile - first_row_tile * column_tile_count;
        const int row_tile =
            (first_row_tile + index % height) * Config::cluster_size + Config::get_cluster_rank();
        const int column_tile = pass * problem.column_tile_counts[0] + index / height;
        visit(TileCoord{gemm_index, row_tile * Config::tile_m,
                        column_tile * Config::outputs_per_tile});
      }
      tile -= tile_count;
    }
  }

 private:
  const Params& params_;
  int active_gemm_mask_ = 0;
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
