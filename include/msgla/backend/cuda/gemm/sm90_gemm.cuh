// The persistent GEMM of sm_90a, for what cuBLASLt cannot do: all branches in one launch, nothing
// for an inactive branch, and a non-linear epilogue.
#pragma once

#include "msgla/backend/cuda/arch/wgmma.cuh"
#include "msgla/backend/cuda/gemm/sm90_tile_config.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <class TileConfig, class Mainloop, class TileEpilogue, class TileScheduler>
struct Sm90Gemm {
  using Config = TileConfig;

  struct Params {
    Mainloop::Params mainloop[max_sm90_group_size];
    TileEpilogue::Params epilogue[max_sm90_group_size];
    TileScheduler::Params scheduler;
  };

  struct SharedStorage {
    TileEpilogue::SharedStorage epilogue;
    Mainloop::SharedStorage mainloop;
  };

  static int count_tiles(const auto& gemms) {
    typename TileScheduler::Params scheduler{};
    for (const auto& gemm : gemms) scheduler.add(gemm);
    return scheduler.count_tiles();
  }

  static Params make_params(const auto& gemms, const auto& epilogue) {
    Params params{};
    for (const auto& gemm : gemms) {
      if (gemm.x.rows == 0) continue;
      params.mainloop[params.scheduler.gemm_count] = Mainloop::make_params(gemm);
      params.epilogue[params.scheduler.gemm_count] = TileEpilogue::make_params(gemm, epilogue);
      params.scheduler.add(gemm);
    }
    return params;
  }

  __device__ __forceinline__ static void run(const Params& params) {
    SharedStorage& shared = *get_dynamic_shared<SharedStorage>();
    const int warp = make_warp_uniform(threadIdx.x / warp_size);
    Mainloop mainloop(shared.mainloop);
    const TileScheduler scheduler(params.scheduler);
    sync_cluster<Config::cluster_size>();
    if (warp < Config::consumer_warp_count) {
      consume(params, scheduler, mainloop, TileEpilogue(shared.epilogue, warp), warp);
    } else if (Warp::rank() == 0) {
      produce(params, scheduler, mainloop);
    }
    __syncwarp();
    // The other CTA of the cluster still arrives on this one's barriers.
    if constexpr (Config::cluster_size > 1) sync_cluster<Config::cluster_size>();
  }

 private:
  __device__ __forceinline__ static void produce(const Params& params,
                                                 const TileScheduler& scheduler,
                                                 Mainloop& mainloop) {
    bool is_first_tile = true;
    scheduler.for_each_tile([&](TileCoord tile) {
      if (is_first_tile) {
        params.epilogue[tile.gemm_index].y.prefetch_descriptor();
        Mainloop::prefetch(params.mainloop[tile.gemm_index], tile);
        sync_and_launch_dependents();
        is_first_tile = false;
      }
      mainloop.load_tile(params.mainloop[tile.gemm_index], tile);
    });
  }

  __device__ __forceinline__ static void consume(const Params& params,
                                                 const TileScheduler& scheduler, Mainloop& mainloop,
                                                 TileEpilogue epilogue, int warp) {
    sync_and_launch_dependents();
    scheduler.for_each_tile([&](TileCoord tile) {
      const auto& epilogue_params = params.epilogue[tile.gemm_index];
      const auto compute = [&]<int ColumnCount>() {
        // The main loop hides the latency of these loads.
        const auto operands = epilogue.load_operands(epilogue_params, tile);
        float acc[ColumnCount / 2] = {};
        mainloop.multiply_tile(params.mainloop[tile.gemm_index], warp, acc);
        epilogue.store_tile(epilogue_params, tile, operands, acc);
      };
      if constexpr (Config::is_narrow_tile(box_cols)) {
        if (Config::is_narrow_tile(epilogue_params.output_count - tile.column)) {
          return compute.template operator()<box_cols>();
        }
      }
      compute.template operator()<Config::tile_n>();
    });
    TileEpilogue::wait_for_stores();
  }
};

template <class Gemm>
__global__ void __launch_bounds__(Gemm::Config::thread_count, 1)
    sm90_gemm_kernel(const __grid_constant__ typename Gemm::Params params) {
  if constexpr (Warpgroup<typename Gemm::Config::T>::is_async) Gemm::run(params);
}

template <class Gemm>
void launch_sm90_gemm(const LaunchContext& context, const auto& gemms, const auto& epilogue) {
  constexpr int shared_bytes = sizeof(typename Gemm::SharedStorage);
  constexpr int cluster_size = Gemm::Config::cluster_size;
  const int max_cta_count =
      context.sm_count / cluster_size * cluster_size * (context.shared_bytes / shared_bytes);
  const dim3 grid(min(Gemm::count_tiles(gemms), max_cta_count));
  if (grid.x == 0) return;
  launch<sm90_gemm_kernel<Gemm>>(context,
                                 {grid, Gemm::Config::thread_count, shared_bytes, cluster_size},
                                 Gemm::make_params(gemms, epilogue));
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
