// A coarse branch has no pooled row on most decoding steps. Its GEMMs then read no weights.
#pragma once

#include "msgla/backend/cuda/arch/thread_group.cuh"
#include "msgla/ops/plan.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// Returns true if `segments` is null or any segment has rows. All 32 lanes must call it.
/// Safe before grid_dependency_sync(), unless plan_kernel directly precedes: it reads only the
/// plan, and bypasses the L1 cache.
__device__ __forceinline__ bool is_gemm_active(Rows<const Segment> segments) {
  int row_count = segments.data == nullptr ? 1 : 0;
#pragma unroll 8
  for (int i = Warp::rank(); i < segments.cols; i += warp_size) {
    row_count += __ldcg(&segments.data[i].row_count);
  }
  return __any_sync(full_warp_mask, row_count > 0 ? 1 : 0) != 0;
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
