// How the tokens of a call divide into sequences.
#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <limits>
#include <span>

#include "msgla/core/error.hpp"
#include "msgla/core/views.hpp"

namespace msgla::inline MSGLA_ABI {

enum class Padding {
  skip,  // masked tokens are dropped before pooling, so padding does not change the result
  grid,  // pooling windows align to positions; a fully masked window's output is 0
};

/// Describes the rows of one call. By default they are sequences of equal length, one per state.
struct Batch {
  /// Sequence i is rows [offsets[i], offsets[i + 1]). In host memory.
  std::span<const int> offsets{};
  /// Sequence i continues state streams[i]; the other states are unchanged. In host memory.
  std::span<const int> streams{};
  /// One byte per row; 0 marks padding, which is never read. In the backend's memory.
  std::span<const std::uint8_t> mask{};
  Padding padding = Padding::skip;
};

namespace detail {

struct Mask {
  const std::uint8_t* bytes = nullptr;
  Padding padding = Padding::skip;

  MSGLA_HOST_DEVICE bool operator[](int token) const {
    return bytes == nullptr || bytes[token] != 0;
  }
};

/// A Batch that has been validated against a token count and a state count.
class Sequences {
 public:
  constexpr Sequences(const Batch& batch, Index token_count, int state_count)
      : batch_(batch),
        sequence_count_(batch.streams.empty() ? state_count
                                              : static_cast<int>(batch.streams.size())),
        sequence_length_(sequence_count_ > 0 ? static_cast<int>(token_count / sequence_count_)
                                             : 0) {
    if (token_count > std::numeric_limits<int>::max()) {
      fail("the token count must be at most ", std::numeric_limits<int>::max(), ", got ",
           token_count);
    }
    if (!batch.mask.empty() && std::ssize(batch.mask) != token_count) {
      fail("Batch: mask must have ", token_count, " entries, one per token, got ",
           batch.mask.size());
    }
    if (!batch.offsets.empty()) {
      check_offsets(token_count);
    } else if (Index{sequence_length_} * sequence_count_ != token_count) {
      fail("Batch: without offsets, the token count must be a multiple of the sequence count ",
           sequence_count_, ", got ", token_count);
    }
    if (!batch.streams.empty()) check_streams(state_count);
  }

  [[nodiscard]] int size() const { return sequence_count_; }
  [[nodiscard]] int get_state_index(int i) const {
    return batch_.streams.empty() ? i : batch_.streams[to_size(i)];
  }

  [[nodiscard]] int get_offset(int i) const {
    return batch_.offsets.empty() ? i * sequence_length_ : batch_.offsets[to_size(i)];
  }

  [[nodiscard]] Mask get_mask_from(int token) const {
    return {batch_.mask.empty() ? nullptr : batch_.mask.data() + token, batch_.padding};
  }

 private:
  void check_offsets(Index token_count) const {
    const std::span<const int> offsets = batch_.offsets;
    if (std::ssize(offsets) != Index{sequence_count_} + 1) {
      fail("Batch: offsets must have ", Index{sequence_count_} + 1, " entries for ",
           sequence_count_, " sequences, got ", offsets.size());
    }
    if (offsets.front() != 0 || offsets.back() != token_count) {
      fail("Batch: offsets must run from 0 to ", token_count, ", got ", offsets.front(), " to ",
           offsets.back());
    }
    const auto unsorted = std::ranges::is_sorted_until(offsets);
    if (unsorted != offsets.end()) {
      fail("Batch: offsets must be non-decreasing, got ", *unsorted, " after ", unsorted[-1]);
    }
  }

  // Finds duplicates in one range of state indices at a time, so that it needs no heap.
  void check_streams(int state_count) const {
    const auto [min_index, max_index] = std::ranges::minmax(batch_.streams);
    if (min_index < 0 || max_index >= state_count) {
      fail("Batch: streams must be in [0, ", state_count, "), got ",
           min_index < 0 ? min_index : max_index);
    }
    constexpr int range_size = 4096;
    for (Index first = min_index; first <= max_index; first += range_size) {
      std::bitset<range_size> is_seen;
      for (const int index : batch_.streams) {
        if (index < first || index - first >= range_size) continue;
        if (is_seen[to_size(index - first)])
          fail("Batch: streams must be distinct, got ", index, " twice");
        is_seen[to_size(index - first)] = true;
      }
    }
  }

  Batch batch_;
  int sequence_count_;
  int sequence_length_;  // of each sequence, if there are no offsets
};

}  // namespace detail
}  // namespace msgla::inline MSGLA_ABI
