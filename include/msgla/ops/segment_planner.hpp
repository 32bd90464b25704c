// Fills the tables of a plan, on any thread group.
#pragma once

#include "msgla/ops/plan.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Plans one sequence slice in one branch. From window offset p, the token that occupies the n-th
/// position reads row (p + n) / scale - 1 of its segment, where row -1 is the held output.
class SegmentPlanner {
 public:
  MSGLA_HOST_DEVICE SegmentPlanner(const BranchPlan& branch, Mask mask, int sequence_index,
                                   SequenceSlice sequence, int first_row)
      : branch_(branch),
        mask_(mask),
        sequence_index_(sequence_index),
        sequence_(sequence),
        first_row_(first_row) {}

  /// Fills the tables, advances `cursor` (null at scale 1), and returns the segment's row count.
  template <class ThreadGroup>
  MSGLA_HOST_DEVICE int run(const ThreadGroup& group, PoolingCursor* cursor) {
    if (cursor != nullptr) initial_cursor_ = *cursor;
    group.sync();
    Progress total{initial_cursor_.window_offset, 0};
    if (branch_.token_map != nullptr) {
      for (int first = 0; first < sequence_.token_count; first += group.size()) {
        write_entry(group, first + group.rank(), total);
      }
    }
    if (mask_.bytes == nullptr) total = get_unmasked_progress(sequence_.token_count);
    if (group.rank() == 0) write_segment(total, cursor);
    return total.row_count;
  }

 private:
  struct Progress {
    int position;  // from the start of the slice's first window
    int row_count;
  };

  [[nodiscard]] MSGLA_HOST_DEVICE Progress get_unmasked_progress(int token_count) const {
    return {initial_cursor_.window_offset + token_count,
            (initial_cursor_.window_offset + token_count) / branch_.scale};
  }

  [[nodiscard]] MSGLA_HOST_DEVICE bool has_grid_padding() const {
    return mask_.bytes != nullptr && mask_.padding == Padding::grid;
  }

  /// Counts the unmasked tokens in the `length` positions that end before token `end` of the slice.
  /// `end_position` is the position of `end`.
  [[nodiscard]] MSGLA_HOST_DEVICE int count_unmasked(int end, int length, int end_position) const {
    const bool is_first_window = end_position - length == 0;
    const int pending_count = is_first_window ? initial_cursor_.token_count : 0;
    const int new_count = is_first_window ? length - initial_cursor_.window_offset : length;
    if (!has_grid_padding()) return pending_count + new_count;
    int count = pending_count;
    for (int t = end - new_count; t < end; ++t) count += mask_[sequence_.first_token + t] ? 1 : 0;
    return count;
  }

  /// Whether the last window that completes before token `end` is fully masked.
  [[nodiscard]] MSGLA_HOST_DEVICE bool follows_empty_window(int end, int position) const {
    const int window_offset = position % branch_.scale;
    return has_grid_padding() && position >= branch_.scale &&
           count_unmasked(end - window_offset, branch_.scale, position - window_offset) == 0;
  }

  [[nodiscard]] MSGLA_HOST_DEVICE int find_source_row(int end, Progress progress) const {
    if (follows_empty_window(end, progress.position)) return no_row;
    return progress.row_count > 0 ? first_row_ + progress.row_count - 1
                                  : encode_held_row(sequence_.state_index);
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void write_entry(const ThreadGroup& group, int t, Progress& total) const {
    const bool is_in_slice = t < sequence_.token_count;
    const bool is_unmasked = is_in_slice && mask_[sequence_.first_token + t];
    Progress progress = get_unmasked_progress(t + 1);
    bool completes_row = progress.position == progress.row_count * branch_.scale;
    if (mask_.bytes != nullptr) {
      const bool occupies_position = has_grid_padding() ? is_in_slice : is_unmasked;
      progress.position = group.inclusive_scan(occupies_position ? 1 : 0, total.position);
      completes_row = occupies_position && progress.position % branch_.scale == 0 &&
                      !follows_empty_window(t + 1, progress.position);
      progress.row_count = group.inclusive_scan(completes_row ? 1 : 0, total.row_count);
    }
    if (!is_in_slice) return;
    const int row = first_row_ + progress.row_count - 1;
    branch_.token_map[sequence_.first_token + t] = {
        is_unmasked ? find_source_row(t + 1, progress) : no_row, completes_row ? row : no_row,
        progress.row_count - 1, sequence_index_};
    if (completes_row) branch_.window_ends[row] = sequence_.first_token + t + 1;
  }

  MSGLA_HOST_DEVICE void write_segment(Progress total, PoolingCursor* cursor) const {
    branch_.segments[sequence_index_] = {sequence_, first_row_, total.row_count,
                                         initial_cursor_.token_count,
                                         find_source_row(sequence_.token_count, total)};
    if (cursor == nullptr) return;
    const int window_offset = total.position % branch_.scale;
    *cursor = {window_offset, count_unmasked(sequence_.token_count, window_offset, total.position)};
  }

  const BranchPlan& branch_;
  Mask mask_;
  int sequence_index_;
  SequenceSlice sequence_;
  int first_row_;
  PoolingCursor initial_cursor_{0, 0};
};

}  // namespace msgla::inline MSGLA_ABI::detail
