#include "support/allocations.hpp"

#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

std::atomic<std::int64_t> allocation_count = 0;

void* allocate_and_count(std::size_t byte_count, std::size_t alignment) {
  ++allocation_count;
#ifdef _WIN32
  void* pointer = _aligned_malloc(byte_count, alignment);
  if (pointer == nullptr) throw std::bad_alloc();
#else
  void* pointer = nullptr;  // not padded, so that a sanitizer detects any overrun
  if (posix_memalign(&pointer, alignment, byte_count) != 0) throw std::bad_alloc();
#endif
  return pointer;
}

void release_memory(void* pointer) {
#ifdef _WIN32
  _aligned_free(pointer);
#else
  std::free(pointer);
#endif
}

}  // namespace

std::int64_t msgla::test::get_allocation_count() { return allocation_count; }

[[gnu::noinline]] void* operator new(std::size_t byte_count) {
  return allocate_and_count(byte_count, alignof(std::max_align_t));
}
[[gnu::noinline]] void* operator new(std::size_t byte_count, std::align_val_t alignment) {
  return allocate_and_count(byte_count, static_cast<std::size_t>(alignment));
}
// A sanitizer's nothrow overload would bypass the operators above, and mismatch the delete below.
void* operator new(std::size_t byte_count, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(byte_count);
}
[[gnu::noinline]] void operator delete(void* pointer) noexcept { release_memory(pointer); }
void operator delete(void* pointer, std::size_t /*byte_count*/) noexcept {
  operator delete(pointer);
}
void operator delete(void* pointer, std::align_val_t /*alignment*/) noexcept {
  operator delete(pointer);
}
void operator delete(void* pointer, std::size_t /*byte_count*/,
                     std::align_val_t /*alignment*/) noexcept {
  operator delete(pointer);
}
