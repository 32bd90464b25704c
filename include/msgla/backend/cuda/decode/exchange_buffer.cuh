// How the CTAs of one kernel exchange rows without a barrier. Each value is written once, into
// memory that starts as a sentinel, so a reader polls until the sentinel is gone.
//
// The sentinel is all ones: a NaN that `publish` never stores, so no input can leave a reader
// waiting.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "msgla/backend/cuda/arch/vector.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// Stores a value that other CTAs poll for. The all-ones NaN becomes another NaN.
template <Number T>
__device__ __forceinline__ void publish(T* destination, float value) {
  if constexpr (sizeof(T) == 4) {
    const std::uint32_t bits = min(__float_as_uint(value), 0xFFFFFFFEU);
    asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(destination), "r"(bits) : "memory");
  } else {
    const auto bits = min<std::uint16_t>(bit_cast<std::uint16_t>(static_cast<T>(value)), 0xFFFE);
    asm volatile("st.relaxed.gpu.global.b16 [%0], %1;" ::"l"(destination), "h"(bits) : "memory");
  }
}

/// Global memory with the same rows for each decoder block. A row is named by its address in the
/// first block.
struct ExchangeBuffer {
  std::byte* data;
  int block_bytes = 0;

  template <class Value>
  Value* allocate(Index count) {
    std::byte* row = data + block_bytes;
    block_bytes += static_cast<int>(round_up(count * Index{sizeof(Value)}, 32));
    return reinterpret_cast<Value*>(row);
  }

  [[nodiscard]] std::span<const std::byte> get_first_block() const {
    return {data, static_cast<std::size_t>(block_bytes)};
  }

  template <class Value>
  [[nodiscard]] __device__ Value* get_row(int block, Value* row) const {
    return row + block * (block_bytes / int{sizeof(Value)});
  }

  /// All threads of the grid call this, and then synchronize.
  __device__ void fill_with_sentinel(int block_count) const {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < block_count * block_bytes / 16;
         i += gridDim.x * blockDim.x) {
      reinterpret_cast<uint4*>(data)[i] = {~0U, ~0U, ~0U, ~0U};
    }
  }
};

/// A CTA's copy of one block's rows, in shared memory. `Group` must synchronize between polling a
/// row and reading it.
template <class Group>
struct ExchangeMirror {
  const ExchangeBuffer& buffer;
  std::byte* data;

  template <class Value>
  [[nodiscard]] __device__ Value* to_shared(Value* row) const {
    return reinterpret_cast<Value*>(data + (reinterpret_cast<const std::byte*>(row) - buffer.data));
  }

  template <class Value>
  [[nodiscard]] __device__ Value* to_global(int block, Value* shared) const {
    const Index offset = reinterpret_cast<const std::byte*>(shared) - data;
    return buffer.get_row(block, reinterpret_cast<Value*>(buffer.data + offset));
  }

  /// Copies those of the `count` values of `row` for which is_published(index) holds, once they
  /// are there. Each load takes `Width` values.
  template <Number T, int Width = 16 / sizeof(T)>
  __device__ __forceinline__ void poll_row(int block, const T* row, int count,
                                           auto is_published) const {
    constexpr int unroll = 2;
    constexpr int stride = Width * Group::size();
    const T* source = buffer.get_row(block, row);
#pragma unroll 1
    for (int first = Width * Group::rank(); first < count; first += unroll * stride) {
      bool is_required[unroll];
      Words<Width * sizeof(T) / 4> values[unroll] = {};
#pragma unroll
      for (int i = 0; i < unroll; ++i) {
        is_required[i] = first + i * stride < count && is_published(first + i * stride);
      }
      do {
#pragma unroll
        for (int i = 0; i < unroll; ++i) {
          if (is_required[i]) values[i].load(source + first + i * stride);
        }
      } while (values[0].template has_sentinel<T>() || values[1].template has_sentinel<T>());
#pragma unroll
      for (int i = 0; i < unroll; ++i) {
        if (is_required[i]) values[i].store(to_shared(const_cast<T*>(row)) + first + i * stride);
      }
    }
  }

  template <Number T, int Width = 16 / sizeof(T)>
  __device__ __forceinline__ void poll_row(int block, const T* row, int count) const {
    poll_row<T, Width>(block, row, count, [](int /*index*/) { return true; });
  }

 private:
  template <int Count>
  struct alignas(4 * Count) Words {
    std::uint32_t words[Count];

    __device__ __forceinline__ void load(const void* source) {
      if constexpr (Count == 1) {
        asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(words[0]) : "l"(source));
      } else {
        asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "l"(source));
      }
    }

    __device__ __forceinline__ void store(void* destination) const {
      *static_cast<Words*>(destination) = *this;
    }

    template <Number T>
    [[nodiscard]] __device__ __forceinline__ bool has_sentinel() const {
      std::uint32_t max_word = 0;
#pragma unroll
      for (const std::uint32_t word : words) {
        max_word =
            ::max(max_word, sizeof(T) == 4 ? word : ::max(word | 0xFFFFU, word << 16U | 0xFFFFU));
      }
      return max_word == ~0U;
    }
  };
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
