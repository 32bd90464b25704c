// A shared-memory buffer that one producer warp fills with the weights of GEMV after GEMV.
#pragma once

#include <cstddef>

#include "msgla/backend/cuda/gemm/skinny_partition.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

class WeightBuffer {
 public:
  struct Barriers {
    Barrier full, empty, copy_complete;

    __device__ void init() {
      full.init(warp_size);
      empty.init(skinny_thread_count);
      copy_complete.init(warp_size);
    }
  };

  __device__ explicit WeightBuffer(Barriers& barriers) : barriers_(barriers) {}

  /// For the producer warp. Other loads would queue behind a large copy, so it makes small ones.
  __device__ __forceinline__ void produce(const auto& gemv, Index byte_offset) {
    constexpr int max_copy_bytes = 16384;
    if (!gemv.is_active()) return;
    barriers_.empty.wait(phase_++ - 1);
    gemv.copy_weights(byte_offset, [&](std::byte* shared, const std::byte* global, int bytes) {
      for (int offset = 0; offset < bytes; offset += max_copy_bytes) {
        barriers_.copy_complete.copy_bulk<warp_size, CachePolicy::evict_first>(
            shared + offset, global + offset, min(bytes - offset, max_copy_bytes), Warp::rank());
        barriers_.copy_complete.arrive_after_copies();
        barriers_.copy_complete.wait(copy_phase_++);
      }
    });
    barriers_.full.arrive();
  }

  /// For the consumer threads: moves the weights into registers, and releases the buffer.
  [[nodiscard]] __device__ __forceinline__ auto consume(const auto& gemv) {
    barriers_.full.wait(phase_++);
    const auto weights = gemv.load_fragments();
    barriers_.empty.arrive();
    return weights;
  }

 private:
  Barriers& barriers_;
  int phase_ = 0;
  int copy_phase_ = 0;
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
