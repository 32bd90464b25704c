// Counts calls of `operator new`. Link the library `allocation_counter`, which replaces it.
#pragma once

#include <concepts>
#include <cstdint>

namespace msgla::test {

std::int64_t get_allocation_count();

std::int64_t count_allocations(std::invocable auto calls) {
  const std::int64_t before = get_allocation_count();
  calls();
  return get_allocation_count() - before;
}

}  // namespace msgla::test
