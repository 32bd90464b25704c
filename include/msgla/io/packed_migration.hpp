// Migrates packed weights of earlier versions. It only moves words, so it is exact.
//
//   - Versions 1 and 2 have no input scales. Zero bytes are scales of 1.
//   - Version 1 padded each tensor of a stacked entry to a multiple of 16 rows, and a matrix's
//     inputs to complete groups.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

#include "msgla/core/memory.hpp"
#include "msgla/layer/tensor_registry.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

/// `Matrix` is a CPU backend's. As a parameter, it keeps Eigen out of this header.
template <WeightMatrix Matrix>
class EarlierPackedLayout {
  using Word = Matrix::Element;

 public:
  /// `entries` is the current layout of the same config, and must outlive this object.
  EarlierPackedLayout(int version, std::span<const RegisteredEntry> entries)
      : current_entries_(entries), entries_(entries.begin(), entries.end()) {
    std::vector<WeightEntry*> stored_order;
    for (RegisteredEntry& registered : entries_) {
      if (version == 1) add_padding(registered);
      WeightEntry& entry = registered.entry;
      if (entry.layout == StorageLayout::packed) {
        entry.bytes = get_panel_bytes(entry);
      }
      stored_order.push_back(&entry);
    }
    std::ranges::sort(stored_order, {}, &WeightEntry::offset);
    std::size_t offset = 0;
    for (WeightEntry* entry : stored_order) {
      entry->offset = offset;
      offset += entry->bytes;
    }
  }

  [[nodiscard]] std::span<const RegisteredEntry> get_entries() const { return entries_; }

  /// Whether both versions have the same bytes, as in f32 if no size needs padding.
  [[nodiscard]] bool is_current() const {
    return std::ranges::equal(entries_, current_entries_, [](const auto& old, const auto& current) {
      return is_prefix(old, current) && old.entry.bytes == current.entry.bytes;
    });
  }

  /// `destination` must be zeroed.
  void migrate(const std::byte* source, std::byte* destination) const {
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      const WeightEntry& from = entries_[i].entry;
      const WeightEntry& to = current_entries_[i].entry;
      if (is_prefix(entries_[i], current_entries_[i])) {
        std::memcpy(destination + to.offset, source + from.offset, from.bytes);
        continue;
      }
      const std::vector<int> source_rows = list_source_rows(entries_[i], current_entries_[i]);
      for (int row = 0; row < std::ssize(source_rows); ++row) {
        const auto old_words = get_row_words(from, source, source_rows[to_size(row)]);
        const auto words = get_row_words(to, destination, row);
        for (Index line = 0; line < words.rows; ++line) *words[line] = *old_words[line];
      }
    }
  }

 private:
  static constexpr int row_multiple = 16;

  static int get_row_count(const StackedTensor& stacked) { return stacked.tensor.shape.front(); }

  static void add_padding(RegisteredEntry& registered) {
    WeightEntry& entry = registered.entry;
    const bool is_stacked = registered.tensors.size() > 1;
    if (is_stacked) {
      const std::vector<StackedTensor> tensors = registered.tensors;
      const auto count_rows_before = [&](int end_row) {
        int row_count = 0;
        for (const StackedTensor& stacked : tensors) {
          if (stacked.first_row < end_row)
            row_count += round_up(get_row_count(stacked), row_multiple);
        }
        return row_count;
      };
      for (StackedTensor& stacked : registered.tensors) {
        stacked.first_row = count_rows_before(stacked.first_row);
      }
      entry.rows = count_rows_before(entry.rows);
    }
    if (entry.layout == StorageLayout::packed) {
      entry.cols = round_up(entry.cols, Matrix::Format::inputs_per_element);
    } else if (is_stacked) {
      entry.bytes = sizeof(float) * to_size(entry.rows) * to_size(entry.cols);
    }
  }

  static std::size_t get_panel_bytes(const WeightEntry& entry) {
    return sizeof(Word) * Matrix::get_panel_word_count(entry.rows, entry.cols);
  }

  /// Whether `old` has all the bytes of `current`, but for input scales at their end.
  static bool is_prefix(const RegisteredEntry& old, const RegisteredEntry& current) {
    const WeightEntry& entry = current.entry;
    return old.entry.bytes ==
               (entry.layout == StorageLayout::packed ? get_panel_bytes(entry) : entry.bytes) &&
           (old.tensors.size() == 1 || old.entry.rows == entry.rows);
  }

  /// For each stored row of `current`, its row in `old`. Padding rows come from a padding row.
  static std::vector<int> list_source_rows(const RegisteredEntry& old,
                                           const RegisteredEntry& current) {
    int padding_row = 0;
    for (const StackedTensor& stacked : old.tensors) {
      if (get_row_count(stacked) % row_multiple != 0) {
        padding_row = stacked.first_row + get_row_count(stacked);
      }
    }
    const bool is_packed = current.entry.layout == StorageLayout::packed;
    std::vector<int> source_rows(
        to_size(round_up(current.entry.rows, is_packed ? row_multiple : 1)), padding_row);
    for (std::size_t i = 0; i < old.tensors.size(); ++i) {
      for (int row = 0; row < get_row_count(old.tensors[i]); ++row) {
        source_rows[to_size(current.tensors[i].first_row + row)] = old.tensors[i].first_row + row;
      }
    }
    return source_rows;
  }

  /// The words of one row of a packed or transposed entry, as a column.
  template <class Byte>
  static auto get_row_words(const WeightEntry& entry, Byte* weights, int row) {
    auto* words = Region<Word>{entry.offset}.resolve(weights);
    if (entry.layout != StorageLayout::packed) return Rows{words + row, entry.cols, 1, entry.rows};
    return Matrix::get_row_words(words, entry.rows, entry.cols, row);
  }

  std::span<const RegisteredEntry> current_entries_;
  std::vector<RegisteredEntry> entries_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::io
