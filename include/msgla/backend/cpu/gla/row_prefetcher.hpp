// Prefetches a range of rows of several matrices, a few cache lines per call. Their stride is too
// large for the hardware prefetcher, and a burst of misses would stall the kernel's own loads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "msgla/backend/cpu/simd/vector.hpp"
#include "msgla/core/views.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// The matrices' rows have `SegmentCount` segments of `SegmentWidth` floats together.
template <int SegmentWidth, int SegmentCount>
class RowPrefetcher {
 public:
  RowPrefetcher(Index first_row, Index end_row) : row_(first_row), end_row_(end_row) {}

  MSGLA_INLINE void add(Rows<const float> matrix, int width) {
    for (int column = 0; column < width; column += SegmentWidth) {
      segments_[segment_count_++] = {matrix.data + column, matrix.stride};
    }
  }

  /// Prefetches the next `count` segments, into the L2 cache.
  MSGLA_INLINE void prefetch_next(int count) {
    for (int i = 0; i < count && row_ < end_row_; ++i) {
      const auto [data, stride] = segments_[segment_index_];
      const auto address = reinterpret_cast<std::uintptr_t>(data + row_ * stride);
      constexpr std::size_t segment_bytes = to_size(SegmentWidth) * sizeof(float);
      MSGLA_UNROLL
      for (std::size_t offset = 0; offset < segment_bytes; offset += 64) {
        prefetch<CacheLevel::l2>(address + offset);
      }
      const bool is_row_end = ++segment_index_ == SegmentCount;
      row_ += is_row_end ? 1 : 0;
      segment_index_ = is_row_end ? 0 : segment_index_;
    }
  }

 private:
  struct Segment {
    const float* data;
    Index stride;
  };

  Segment segments_[to_size(SegmentCount)]{};
  int segment_count_ = 0;
  int segment_index_ = 0;
  Index row_;
  Index end_row_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
