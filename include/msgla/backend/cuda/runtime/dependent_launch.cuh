// Programmatic dependent launch: from sm_90 on, a kernel starts while the preceding one still runs.
//
// Every kernel waits for its predecessor before it launches its dependents. So before its own wait,
// a kernel may read what was written two or more kernels earlier, and nothing later than that.
#pragma once

#include <cuda_runtime.h>

#include "msgla/core/abi.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// Waits until the preceding kernel has completed, and its writes are visible.
__device__ inline void grid_dependency_sync() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

/// One thread's call counts for its whole CTA.
__device__ inline void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// A CTA calls this before it accesses memory that the preceding kernel may write or read.
__device__ inline void sync_and_launch_dependents() {
  grid_dependency_sync();
  launch_dependents();
}

/// For a CTA that has no work. CTA 0 still waits, so that this grid cannot complete, and release
/// its dependents, before the preceding grid has.
__device__ inline void sync_before_early_exit() {
  if (blockIdx.x == 0) sync_and_launch_dependents();
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
