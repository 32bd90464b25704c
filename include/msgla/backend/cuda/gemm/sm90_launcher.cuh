// Which GEMMs the sm_90a kernel takes, and in which configuration.
#pragma once

#include <concepts>
#include <utility>

#include "msgla/backend/cuda/gemm/sm90_epilogue.cuh"
#include "msgla/backend/cuda/gemm/sm90_gemm.cuh"
#include "msgla/backend/cuda/gemm/sm90_mainloop.cuh"
#include "msgla/backend/cuda/gemm/sm90_tile_scheduler.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <class Config, Epilogue E>
using DefaultSm90Gemm =
    Sm90Gemm<Config, Sm90Mainloop<Config>, Sm90Epilogue<Config, E>, Sm90TileScheduler<Config>>;

/// Chooses a tile size for `N` GEMMs, and launches them.
template <class Args, int N, Epilogue E, class T = Args::Input>
class Sm90GemmLauncher {
 public:
  /// cuBLASLt is faster for a single GEMM with a linear epilogue.
  static constexpr bool is_applicable = sizeof(T) == 2 && std::same_as<typename Args::Output, T> &&
                                        RegisterEpilogue<E> && N <= max_sm90_group_size &&
                                        (N > 1 || !E::is_linear);

  static bool can_implement(const LaunchContext& context, const GemmGroup<Args, N>& gemms) {
    bool has_rows = false;
    for (const Args& gemm : gemms) {
      if (!TensorMap<T>::is_aligned(gemm.x) || !TensorMap<T>::is_aligned(gemm.weight.get_rows()) ||
          !TensorMap<T>::is_aligned(gemm.y)) {
        return false;
      }
      has_rows |= gemm.x.rows > 0;
    }
    return has_rows && context.has_wgmma &&
           std::cmp_less_equal(sizeof(typename Gemm<128, 256, 4>::SharedStorage),
                               context.shared_bytes);
  }

  /// Takes the largest tiles of which there are enough to occupy the SMs.
  static void launch(const LaunchContext& context, const GemmGroup<Args, N>& gemms,
                     const E& epilogue) {
    const int sm_count = context.sm_count;
    if (Gemm<128, 256, 4>::count_tiles(gemms) >= (N > 1 ? 2 * sm_count : sm_count * 3 / 4)) {
      return launch_sm90_gemm<Gemm<128, 256, 4>>(context, gemms, epilogue);
    }
    if constexpr (E::pair_offset == 0) {  // else 64 weight rows would give half a box of outputs
      if (Gemm<128, 128, 5>::count_tiles(gemms) < sm_count * 2 / 3) {
        return launch_sm90_gemm<Gemm<64, 64, 6>>(context, gemms, epilogue);
      }
    }
    launch_sm90_gemm<Gemm<128, 128, 5>>(context, gemms, epilogue);
  }

 private:
  template <int TileM, int TileN, int StageCount>
  using Gemm = DefaultSm90Gemm<Sm90TileConfig<T, TileM, TileN, StageCount, E::pair_offset>, E>;
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
