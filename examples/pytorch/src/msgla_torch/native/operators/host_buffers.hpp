// Allocates workspaces and saved activations.
//
// Page faults on a new mapping for each call would slow the CPU by a third or more, so large host
// buffers are cached, as PyTorch's allocator caches those of a GPU.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <cstdint>
#include <list>
#include <mutex>

namespace msgla::pytorch {

class HostBufferCache {
 public:
  static constexpr std::int64_t min_bytes = 16 << 20;

  /// The buffer returns to this cache when the result's storage is freed.
  at::Tensor allocate(std::int64_t size) {
    const at::Tensor buffer = acquire(size);
    const auto release = [this, buffer](void* /*data*/) {
      const std::scoped_lock lock(mutex_);
      free_buffers_.push_back(buffer);
    };
    return at::from_blob(buffer.data_ptr(), {size}, release, buffer.options());
  }

 private:
  at::Tensor acquire(std::int64_t size) {
    const std::scoped_lock lock(mutex_);
    auto best_fit = free_buffers_.end();
    std::int64_t best_size = 2 * size;
    std::int64_t free_bytes = 0;
    for (auto buffer = free_buffers_.begin(); buffer != free_buffers_.end(); ++buffer) {
      free_bytes += buffer->numel();
      if (size <= buffer->numel() && buffer->numel() < best_size) {
        best_fit = buffer;
        best_size = buffer->numel();
      }
    }
    if (best_fit != free_buffers_.end()) {
      at::Tensor buffer = std::move(*best_fit);
      free_buffers_.erase(best_fit);
      return buffer;
    }
    for (; free_bytes > 2 * size; free_buffers_.pop_front()) {
      free_bytes -= free_buffers_.front().numel();
    }
    return at::empty({size}, at::kByte);
  }

  std::mutex mutex_;
  std::list<at::Tensor> free_buffers_;  // least recently freed first
};

/// Returns `size` uninitialized bytes.
inline at::Tensor allocate_bytes(std::int64_t size, at::Device device) {
  static auto& cache = *new HostBufferCache;  // a tensor may outlive the static destructors
  if (device.is_cpu() && size >= HostBufferCache::min_bytes) return cache.allocate(size);
  return at::empty({size}, at::dtype(at::kByte).device(device));
}

}  // namespace msgla::pytorch
