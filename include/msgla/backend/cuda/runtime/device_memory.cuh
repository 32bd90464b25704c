// DeviceMemory: the CUDA backend's memory.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <mutex>

#include "msgla/backend/cuda/runtime/driver.cuh"

namespace msgla::common_detail {

/// Held while a graph is captured, and while the whole device is synchronized: CUDA rejects the
/// latter during any thread's capture, and invalidates that capture.
inline std::recursive_mutex capture_mutex;

}  // namespace msgla::common_detail

namespace msgla::inline MSGLA_ABI {

/// Memory on the current GPU. `zero` and `copy` synchronize the device before and after, so they
/// are safe beside work on any stream. In a hot loop, use the backend's, which are stream-ordered.
struct DeviceMemory {
  static constexpr std::size_t alignment = 256;
  static constexpr bool defers_state_updates = true;

  static void* allocate(std::size_t bytes) {
    void* buffer = nullptr;
    detail::gpu::check(cudaMalloc(&buffer, bytes), "allocating device memory");
    return buffer;
  }

  static void release(void* buffer) {
    if (buffer == nullptr) return;
    const std::scoped_lock lock(detail::capture_mutex);  // cudaFree synchronizes too
    cudaFree(buffer);
  }

  static void zero(void* to, std::size_t bytes) {
    run_synchronously([&] { return cudaMemset(to, 0, bytes); });
  }

  /// Either side may be host memory.
  static void copy(void* to, const void* from, std::size_t bytes) {
    run_synchronously([&] { return cudaMemcpy(to, from, bytes, cudaMemcpyDefault); });
  }

 private:
  template <class Transfer>
  static void run_synchronously(Transfer transfer) {
    const std::scoped_lock lock(detail::capture_mutex);
    detail::gpu::check(cudaDeviceSynchronize(), "running earlier work");
    detail::gpu::check(transfer(), "writing memory");
    detail::gpu::check(cudaDeviceSynchronize(), "writing memory");
  }
};

}  // namespace msgla::inline MSGLA_ABI
