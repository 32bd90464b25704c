// Lays out arrays in a buffer, at compile time if their sizes are constant.
#pragma once

#include <concepts>
#include <cstddef>
#include <utility>

#include "msgla/core/integer.hpp"
#include "msgla/core/memory.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// The offset of an array of `T` in a buffer.
template <class T>
struct Region {
  std::size_t offset = 0;

  T* resolve(std::byte* buffer) const { return reinterpret_cast<T*>(buffer + offset); }
  const T* resolve(const std::byte* buffer) const {
    return reinterpret_cast<const T*>(buffer + offset);
  }
};

/// A bump allocator of aligned offsets. It owns no memory.
template <Memory M>
class Arena {
 public:
  template <class T, std::integral RowCount, std::integral ColumnCount = int>
  constexpr Region<T> allocate(RowCount row_count, ColumnCount column_count = 1) {
    const std::size_t count = to_size(row_count) * to_size(column_count);
    const std::size_t end = bytes_ + round_up(count * sizeof(T), M::alignment);
    return {std::exchange(bytes_, end)};
  }

  [[nodiscard]] constexpr std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_ = 0;
};

}  // namespace msgla::inline MSGLA_ABI::detail
