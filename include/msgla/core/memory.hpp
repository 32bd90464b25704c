// Host and device memory, and the buffers that own it.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <span>
#include <type_traits>
#include <utility>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "msgla/core/abi.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Zeroes and copies bytes: a memory synchronously, and a backend in order with its other work.
template <class M>
concept MemoryOps =
    requires(const M& ops, void* destination, const void* source, std::size_t bytes) {
      ops.zero(destination, bytes);
      ops.copy(destination, source, bytes);
    };

template <class M>
concept Memory = MemoryOps<M> && requires(void* pointer, std::size_t bytes) {
  { M::allocate(bytes) } -> std::same_as<void*>;
  M::release(pointer);
  { M::alignment } -> std::convertible_to<std::size_t>;
  { M::defers_state_updates } -> std::convertible_to<bool>;  // see ops/deferred_updates.hpp
};

}  // namespace msgla::inline MSGLA_ABI::detail

namespace msgla {

struct HostMemory {
  static constexpr std::size_t alignment = 64;
  static constexpr bool defers_state_updates = false;

  MSGLA_ABI_TAG static void* allocate(std::size_t bytes) {
    void* pointer = ::operator new(bytes, std::align_val_t{alignment});
#ifdef MADV_HUGEPAGE
    // Weights are read about 7% faster from huge pages. A failure of madvise is harmless.
    constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;
    void* first = pointer;
    if (std::align(huge_page_bytes, huge_page_bytes, first, bytes) != nullptr) {
      madvise(first, bytes / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
    }
#endif
    return pointer;
  }
  MSGLA_ABI_TAG static void release(void* pointer) {
    ::operator delete(pointer, std::align_val_t{alignment});
  }
  MSGLA_ABI_TAG static void zero(void* destination, std::size_t bytes) {
    std::memset(destination, 0, bytes);
  }
  MSGLA_ABI_TAG static void copy(void* destination, const void* source, std::size_t bytes) {
    std::memcpy(destination, source, bytes);
  }
};

}  // namespace msgla

namespace msgla::inline MSGLA_ABI::detail {

/// A backend whose memory the host can read.
template <class B>
concept HostBackend = std::same_as<typename B::Memory, HostMemory>;

#ifdef MSGLA_NO_HEAP
inline constexpr bool has_heap = false;
#else
inline constexpr bool has_heap = true;
#endif

/// Tag for memory that is not zeroed.
struct Uninitialized {};

}  // namespace msgla::inline MSGLA_ABI::detail

namespace msgla {

/// An array in memory `M`, zero-initialized by default. Copies are deep.
template <class T, detail::Memory M>
  requires std::is_trivially_copyable_v<T>
class Buffer {
 public:
  MSGLA_ABI_TAG Buffer() = default;

  MSGLA_ABI_TAG Buffer(std::size_t size, detail::Uninitialized /*tag*/)
      : size_(size), data_(size > 0 ? static_cast<T*>(M::allocate(bytes())) : nullptr) {
    static_assert(detail::has_heap || !std::same_as<M, HostMemory>,
                  "msgla: this needs the heap, but MSGLA_NO_HEAP is defined");
  }

  MSGLA_ABI_TAG explicit Buffer(std::size_t size) : Buffer(size, detail::Uninitialized{}) {
    if (data_ != nullptr) M::zero(data_, bytes());
  }

  /// Copies `values`, which may be in host memory or in `M`.
  MSGLA_ABI_TAG explicit Buffer(std::span<const T> values)
      : Buffer(values.size(), detail::Uninitialized{}) {
    if (data_ != nullptr) M::copy(data_, values.data(), bytes());
  }

  MSGLA_ABI_TAG Buffer(const Buffer& other) : Buffer(other.span()) {}
  MSGLA_ABI_TAG Buffer(Buffer&& other) noexcept { swap(other); }
  MSGLA_ABI_TAG ~Buffer() { M::release(data_); }

  /// Keeps its address if the sizes are equal, so that views and captured graphs stay valid.
  MSGLA_ABI_TAG Buffer& operator=(const Buffer& other) {
    if (this == &other) return *this;
    if (size_ != other.size_) {
      Buffer(other).swap(*this);
    } else if (data_ != nullptr) {
      M::copy(data_, other.data_, bytes());
    }
    return *this;
  }

  MSGLA_ABI_TAG Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }

  [[nodiscard]] MSGLA_ABI_TAG T* data() { return data_; }
  [[nodiscard]] MSGLA_ABI_TAG const T* data() const { return data_; }
  [[nodiscard]] MSGLA_ABI_TAG std::size_t size() const { return size_; }
  [[nodiscard]] MSGLA_ABI_TAG bool empty() const { return size_ == 0; }
  [[nodiscard]] MSGLA_ABI_TAG std::span<T> span() { return {data_, size_}; }
  [[nodiscard]] MSGLA_ABI_TAG std::span<const T> span() const { return {data_, size_}; }

 private:
  [[nodiscard]] MSGLA_ABI_TAG std::size_t bytes() const { return size_ * sizeof(T); }

  MSGLA_ABI_TAG void swap(Buffer& other) noexcept {
    std::swap(size_, other.size_);
    std::swap(data_, other.data_);
  }

  std::size_t size_ = 0;
  T* data_ = nullptr;
};

namespace common_detail {

template <std::size_t Bytes, class M>
struct AllocatedStorage : Buffer<std::byte, M> {
  MSGLA_ABI_TAG AllocatedStorage() : Buffer<std::byte, M>(Bytes) {}
  MSGLA_DEFAULT_COPY_AND_MOVE(AllocatedStorage);
};

template <std::size_t Bytes>
struct alignas(HostMemory::alignment) InlineStorage : std::array<std::byte, Bytes> {
  MSGLA_ABI_TAG constexpr InlineStorage() : std::array<std::byte, Bytes>{} {}
};

}  // namespace common_detail

}  // namespace msgla

namespace msgla::inline MSGLA_ABI::detail {

/// Up to this size, host storage is inline in its owner. More could overflow the stack.
inline constexpr std::size_t max_inline_bytes = has_heap ? 48 * std::size_t{1024} : SIZE_MAX;

/// `Bytes` zeroed bytes in memory `M`.
template <std::size_t Bytes, Memory M>
using Storage = std::conditional_t<std::same_as<M, HostMemory> && Bytes <= max_inline_bytes,
                                   InlineStorage<Bytes>, AllocatedStorage<Bytes, M>>;

}  // namespace msgla::inline MSGLA_ABI::detail
