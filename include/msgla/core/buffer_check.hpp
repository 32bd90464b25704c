// Validates memory that a caller owns, for the views over it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "msgla/core/views.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Checks that `memory` has at least `min_bytes`, starts at a multiple of `alignment`, and is
/// accessible to `backend`. `name` starts the error message.
template <class B>
void check_buffer(const B& backend, std::string_view name, std::span<const std::byte> memory,
                  std::size_t min_bytes, std::size_t alignment = B::Memory::alignment) {
  if (memory.size() < min_bytes) {
    fail(name, " must have at least ", min_bytes, " bytes, got ", memory.size());
  }
  if (min_bytes == 0) return;
  if (memory.data() == nullptr) fail(name, " is a null pointer");
  if (const auto offset = reinterpret_cast<std::uintptr_t>(memory.data()) % alignment) {
    fail(name, " must be aligned to ", alignment, " bytes, got an address with remainder ", offset);
  }
  backend.check_access(name, Rows{memory.data(), 1, 1});
}

}  // namespace msgla::inline MSGLA_ABI::detail
