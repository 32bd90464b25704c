// Asynchronous copies into shared memory, and the mbarriers that track their completion.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cuda/ptx>

#include "msgla/backend/cuda/arch/mma.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

namespace ptx = ::cuda::ptx;

/// Starts copying 16 aligned bytes; unless `is_valid`, writes zeros instead.
__device__ __forceinline__ void cp_async(void* shared, const void* global, bool is_valid = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(get_shared_address(shared)),
               "l"(global), "r"(is_valid ? 16 : 0)
               : "memory");
}

/// Fills 16 bytes with the first `count` values, then zeros; asynchronously if `Aligned`.
template <bool Aligned, Number T>
__device__ __forceinline__ void cp_async_partial(T* shared, const T* global, int count) {
  if constexpr (Aligned) {
    cp_async(shared, global, count > 0);
  } else {
    Packed<T, 16 / sizeof(T)>::template load_partial<false>(global, count).store(shared);
  }
}

/// Makes this thread's copies since the last commit one group.
__device__ __forceinline__ void cp_async_commit() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all but this thread's last `PendingCount` groups.
template <int PendingCount = 0>
__device__ __forceinline__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PendingCount) : "memory");
}

/// Data that is read once should not evict the rest of the L2 cache.
enum class CachePolicy { evict_normal, evict_first };

/// An mbarrier. A phase completes when all its threads have arrived and their copies are done.
class Barrier {
 public:
  __device__ void init(int thread_count) {
    ptx::mbarrier_init(&state_, thread_count);
#if __CUDA_ARCH__ >= 900
    ptx::fence_proxy_async(ptx::space_shared);
#endif
  }

  __device__ __forceinline__ void arrive() { ptx::mbarrier_arrive(&state_); }

  /// On sm_90: arrives on the same barrier in CTA `cluster_rank` of the cluster. It is relaxed, so
  /// it may only release memory whose reads have completed.
  __device__ __forceinline__ void arrive_in_cta([[maybe_unused]] int cluster_rank) {
#if __CUDA_ARCH__ >= 900
    ptx::mbarrier_arrive(
        ptx::sem_relaxed, ptx::scope_cluster, ptx::space_cluster,
        static_cast<std::uint64_t*>(__cluster_map_shared_rank(&state_, cluster_rank)));
#endif
  }

  /// On sm_90: arrives, and keeps the phase open until TMA has delivered `bytes`.
  __device__ __forceinline__ void arrive_and_expect_bytes(int bytes) {
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &state_,
                                   bytes);
  }

  /// Arrives, and keeps the phase open until this thread's cp_async calls have completed.
  __device__ __forceinline__ void arrive_after_copies() {
    ptx::cp_async_mbarrier_arrive(&state_);
    arrive();
  }

  /// Waits until phase number `phase`, counted from 0, has completed. Phase -1 has.
  __device__ __forceinline__ void wait(int phase) {
#if __CUDA_ARCH__ >= 900
    while (!ptx::mbarrier_try_wait_parity(&state_, phase & 1)) {
    }
#else
    while (!ptx::mbarrier_test_wait_parity(&state_, phase & 1)) {
    }
#endif
  }

  /// `ThreadCount` threads start copying aligned bytes; each must then call arrive_after_copies.
  template <int ThreadCount, CachePolicy Policy = CachePolicy::evict_normal>
  __device__ __forceinline__ void copy_bulk(void* shared, const void* global, int bytes,
                                            int thread) {
#if __CUDA_ARCH__ >= 900
    if (thread != 0) return;
    ptx::mbarrier_expect_tx(ptx::sem_relaxed, ptx::scope_cta, ptx::space_shared, &state_, bytes);
    // On sm_120, a shared::cluster destination would import a driver routine with a large stack.
    if constexpr (Policy == CachePolicy::evict_normal) {
      ptx::cp_async_bulk(ptx::space_shared, ptx::space_global, shared, global, bytes, &state_);
    } else {  // libcu++ has no cache hint
      std::uint64_t policy = 0;
      asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
      asm volatile(
          "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint"
          " [%0], [%1], %2, [%3], %4;" ::"r"(get_shared_address(shared)),
          "l"(global), "r"(bytes), "r"(get_shared_address(&state_)), "l"(policy)
          : "memory");
    }
#else
    for (int i = thread * 16; i < bytes; i += ThreadCount * 16) {
      cp_async(static_cast<std::byte*>(shared) + i, static_cast<const std::byte*>(global) + i);
    }
#endif
  }

  /// On sm_90: stores to `shared` in CTA `cluster_rank`, whose barrier must expect the bytes.
  __device__ __forceinline__ void store_in_cta([[maybe_unused]] int cluster_rank,
                                               [[maybe_unused]] void* shared,
                                               [[maybe_unused]] const float (&values)[4]) {
#if __CUDA_ARCH__ >= 900
    ptx::st_async(static_cast<float*>(__cluster_map_shared_rank(shared, cluster_rank)), values,
                  static_cast<std::uint64_t*>(__cluster_map_shared_rank(&state_, cluster_rank)));
#endif
  }

  __device__ __forceinline__ std::uint64_t* get_handle() { return &state_; }

 private:
  std::uint64_t state_;
};

/// A position in a circular buffer of pipeline stages.
struct PipelineState {
  int stage_count;
  int index = 0;
  int phase = 0;

  __device__ __forceinline__ void advance() {
    if (++index < stage_count) return;
    index = 0;
    ++phase;
  }
};

template <int ClusterSize>
__device__ __forceinline__ void sync_cluster() {
  if constexpr (ClusterSize == 1) {
    __syncthreads();
  } else {
    ptx::barrier_cluster_arrive();
    ptx::barrier_cluster_wait();
  }
}

/// What a kernel's few static variables take, given the alignment of the dynamic part.
inline constexpr int static_shared_bytes = 1024;

template <class T>
__device__ __forceinline__ T* get_dynamic_shared() {
  extern __shared__ __align__(1024) std::byte bytes[];
  return reinterpret_cast<T*>(bytes);
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
