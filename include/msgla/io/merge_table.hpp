// The merges of a BPE model, by pair of tokens.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "msgla/core/tensor.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

struct Merge {
  int rank = std::numeric_limits<int>::max();  // the default: the pair does not merge
  Token merged = -1;
};

/// A hash table with linear probing, so that a lookup usually reads one cache line. Most pairs do
/// not merge, and a bit filter that fits the CPU's cache rejects most of those.
class MergeTable {
 public:
  /// For at most `max_merge_count` calls of `set`.
  explicit MergeTable(std::size_t max_merge_count = 0)
      : index_mask_(std::bit_ceil(2 * max_merge_count + 16) - 1),
        hash_shift_(std::countl_zero(std::uint64_t{index_mask_} * filter_bits_per_entry)),
        entries_(index_mask_ + 2),
        filter_((index_mask_ + 1) * filter_bits_per_entry / 64) {}

  void set(Token left, Token right, Merge merge) {
    const std::uint64_t key = make_key(left, right);
    const std::size_t hash = hash_key(key);
    entries_[find_index(key, hash / filter_bits_per_entry)] = {key, merge};
    filter_[hash / 64] |= std::uint64_t{1} << hash % 64;
  }

  /// A rejected pair reads the last entry, which is always empty: a branch would be mispredicted.
  [[nodiscard]] Merge find(Token left, Token right) const {
    const std::uint64_t key = make_key(left, right);
    const std::size_t hash = hash_key(key);
    const std::size_t may_merge = filter_[hash / 64] >> hash % 64 & 1U;
    const std::size_t last = index_mask_ + 1;
    return entries_[find_index(key, last + may_merge * (hash / filter_bits_per_entry - last))]
        .merge;
  }

 private:
  static constexpr std::size_t filter_bits_per_entry = 4;

  struct Entry {
    std::uint64_t key = 0;  // 0 in an empty entry
    Merge merge;
  };

  static std::uint64_t make_key(Token left, Token right) {
    return (static_cast<std::uint64_t>(left) << 32U | static_cast<std::uint32_t>(right)) + 1;
  }

  [[nodiscard]] std::size_t hash_key(std::uint64_t key) const {
    return static_cast<std::size_t>(key * 0x9e3779b97f4a7c15U >> hash_shift_);
  }

  /// From `index` on, that of the key's entry, or else of the empty entry that it would take.
  [[nodiscard]] std::size_t find_index(std::uint64_t key, std::size_t index) const {
    while (std::min(entries_[index].key, entries_[index].key ^ key) != 0) {
      index = (index + 1) & index_mask_;
    }
    return index;
  }

  std::size_t index_mask_;
  int hash_shift_;
  std::vector<Entry> entries_;
  std::vector<std::uint64_t> filter_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::io
