// The warp-specialized main loop of the sm_90a GEMM. One producer thread fills a pipeline of TMA
// boxes, and each consumer warpgroup multiplies 64 rows of them by wgmma. The CTAs of a cluster
// each load half of the weights' box, and multicast it.
#pragma once

#include "msgla/backend/cuda/arch/wgmma.cuh"
#include "msgla/backend/cuda/gemm/sm90_tile_config.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <class Config>
class Sm90Mainloop {
  using T = Config::T;
  static constexpr int half_n = Config::tile_n / 2;
  static constexpr int second_half_offset = Config::pair_offset > 0 ? Config::pair_offset : half_n;

 public:
  /// Of one GEMM.
  struct Params {
    TensorMap<T> x, weight;
    int k_count;
  };

  struct SharedStorage {
    struct Stage {
      Box<T, Config::tile_m> x;
      Box<T, Config::tile_n> weight;
    };

    Stage stages[Config::stage_count];
    Barrier full_barriers[Config::stage_count];
    Barrier empty_barriers[Config::stage_count];
  };

  static Params make_params(const auto& gemm) {
    return {{gemm.x, Config::tile_m}, {gemm.weight.get_rows(), half_n}, gemm.weight.cols};
  }

  /// The cluster must synchronize after this.
  __device__ explicit Sm90Mainloop(SharedStorage& shared) : shared_(shared) {
    if (threadIdx.x < Config::stage_count) {
      shared.full_barriers[threadIdx.x].init(1);
      shared.empty_barriers[threadIdx.x].init(Config::consumer_warp_count * Config::cluster_size);
    }
  }

  /// Reads only weights, so it is safe before grid_dependency_sync().
  __device__ __forceinline__ static void prefetch(const Params& params, TileCoord tile) {
    params.x.prefetch_descriptor();
    for (int k = 0; k < params.k_count && tile.row == 0; k += box_cols) {
      params.weight.prefetch(tile.column, k);
      params.weight.prefetch(tile.column + second_half_offset, k);
    }
  }

  /// For the producer thread.
  __device__ __forceinline__ void load_tile(const Params& params, TileCoord tile) {
    for (int k = 0; k < params.k_count; k += box_cols, pipeline_.advance()) {
      auto& stage = shared_.stages[pipeline_.index];
      Barrier& full_barrier = shared_.full_barriers[pipeline_.index];
      shared_.empty_barriers[pipeline_.index].wait(pipeline_.phase - 1);
      full_barrier.arrive_and_expect_bytes(sizeof stage);
      params.x.load(stage.x.values, tile.row, k, full_barrier);
      for (int half = Config::get_cluster_rank(); half < 2; half += Config::cluster_size) {
        params.weight.template load<Config::cluster_size>(stage.weight.at(half * half_n, 0),
                                                          tile.column + half * second_half_offset,
                                                          k, full_barrier);
      }
    }
  }

  /// For the consumer warps: adds the tile's first 2 * Count columns to `acc`.
  template <int Count>
  __device__ __forceinline__ void multiply_tile(const Params& params, int warp,
                                                float (&acc)[Count]) {
    using Wgmma = Warpgroup<T>;
    int previous_index = 0;
    Wgmma::fence_operand(acc);
    for (int k = 0; k < params.k_count; k += box_cols, pipeline_.advance()) {
      auto& stage = shared_.stages[pipeline_.index];
      shared_.full_barriers[pipeline_.index].wait(pipeline_.phase);
      Wgmma::arrive();
#pragma unroll
      for (int i = 0; i < box_cols; i += 16) {
        Wgmma::template mma_swizzled<Config::is_fp8>(acc, stage.x.at(warp / 4 * 64, i),
                                                     stage.weight.at(0, i));
      }
      Wgmma::commit();
      Wgmma::template wait<1>();
      if (k > 0) release_stage(previous_index);
      previous_index = pipeline_.index;
    }
    Wgmma::wait();
    Wgmma::fence_operand(acc);
    release_stage(previous_index);
  }

 private:
  __device__ __forceinline__ void release_stage(int index) {
    if (Warp::rank() < Config::cluster_size) {
      shared_.empty_barriers[index].arrive_in_cta(Warp::rank());
    }
  }

  SharedStorage& shared_;
  PipelineState pipeline_{Config::stage_count};
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
