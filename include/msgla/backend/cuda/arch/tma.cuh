// The tensor memory accelerator (TMA) of sm_90: asynchronous copies of a matrix's boxes between
// global and shared memory. Elements outside the matrix load as 0, and are not stored.
#pragma once

#include <concepts>
#include <cstdint>

#include "msgla/backend/cuda/arch/pipeline.cuh"
#include "msgla/backend/cuda/runtime/driver.cuh"
#include "msgla/core/views.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

inline constexpr int box_cols = 64;

/// A box in shared memory, with the 128-byte swizzle that wgmma expects.
template <Number T, int Height>
struct alignas(1024) Box {
  T values[Height * box_cols];

  __device__ __forceinline__ T* at(int row, int col) {
    return values + row * box_cols + (col ^ row % 8 * 8);
  }
};

template <Number T>
class TensorMap {
 public:
  TensorMap() = default;

  TensorMap(Rows<const T> matrix, int box_rows) {
    const cuuint64_t sizes[] = {static_cast<cuuint64_t>(matrix.cols),
                                static_cast<cuuint64_t>(matrix.rows)};
    const cuuint64_t stride = matrix.stride * sizeof(T);
    const cuuint32_t box_sizes[] = {box_cols, static_cast<cuuint32_t>(box_rows)};
    const cuuint32_t element_strides[] = {1, 1};
    constexpr CUtensorMapDataType type = std::same_as<T, __half> ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                                                 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    check(MSGLA_DRIVER_FUNCTION(cuTensorMapEncodeTiled)(
              &map_, type, 2, const_cast<T*>(matrix.data), sizes, &stride, box_sizes,
              element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
              CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "encoding a tensor map");
  }

  static bool is_aligned(Rows<const T> matrix) {
    return (reinterpret_cast<std::uintptr_t>(matrix.data) | matrix.stride * sizeof(T)) % 16 == 0;
  }

  // libcu++ has no wrapper for the two prefetches.

  __device__ __forceinline__ void prefetch_descriptor() const {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map_) : "memory");
  }

  /// Into the L2 cache.
  __device__ __forceinline__ void prefetch(int row, int col) const {
    asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map_),
                 "r"(col), "r"(row)
                 : "memory");
  }

  /// Multicasts to `box` in each CTA of the cluster, whose `full_barrier` must expect its bytes.
  template <int ClusterSize = 1>
  __device__ __forceinline__ void load(T* box, int row, int col, Barrier& full_barrier) const {
    if constexpr (ClusterSize == 1) {
      ptx::cp_async_bulk_tensor(ptx::space_shared, ptx::space_global, box, &map_, {col, row},
                                full_barrier.get_handle());
    } else {
      ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, box, &map_, {col, row},
                                full_barrier.get_handle(), std::uint16_t{(1 << ClusterSize) - 1});
    }
  }

  /// A whole warp calls this once it has written the box.
  __device__ __forceinline__ void store(const T* box, int row, int col) const {
    ptx::fence_proxy_async(ptx::space_shared);
    __syncwarp();
    if (Warp::rank() != 0) return;
    ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &map_, {col, row}, box);
    ptx::cp_async_bulk_commit_group();
  }

 private:
  CUtensorMap map_;
};

/// Waits until all but the warp's last `PendingCount` stores have read their boxes.
template <int PendingCount>
__device__ __forceinline__ void tma_store_wait() {
  ptx::cp_async_bulk_wait_group_read(ptx::n32_t<PendingCount>{});
  __syncwarp();
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
