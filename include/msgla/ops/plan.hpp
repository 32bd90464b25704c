// The plan of a micro-batch: which tokens form each pooled row, and which row each token reads.
//
// A backend computes it in its memory from the states' pooling cursors, which are there too. So the
// host never synchronizes with a device, and a captured graph stays valid as the states advance.
#pragma once

#include <cstddef>
#include <span>

#include "msgla/core/arena.hpp"
#include "msgla/core/views.hpp"
#include "msgla/ops/micro_batch.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// A state's position in the current pooling window of one branch.
struct PoolingCursor {
  int window_offset;  // in [0, scale)
  int token_count;    // unmasked tokens in the window; below window_offset only under Padding::grid
};

/// The pooled rows of one sequence slice in one branch.
struct Segment {
  SequenceSlice sequence;
  int first_row;
  int row_count;
  int pending_token_count;  // tokens in the pending sum at the start of the slice
  int last_source_row;      // the row that the state holds after the slice
};

// A source row is a row of the micro-batch (>= 0), zeros (no_row), or a state's held output (< -1).
inline constexpr int no_row = -1;
MSGLA_HOST_DEVICE constexpr int encode_held_row(int state_index) { return -2 - state_index; }
MSGLA_HOST_DEVICE constexpr int decode_state_index(int source_row) { return -2 - source_row; }

struct alignas(16) TokenMapEntry {
  int source_row;
  int completed_row;   // the row whose window ends with this token, or no_row
  int row_in_segment;  // that row's index in its segment
  int sequence_index;
};

struct BranchPlan {
  int scale = 1;
  int row_count = 0;            // bounds all segments; a device leaves unused rows between them
  Segment* segments = nullptr;  // [sequences]
  TokenMapEntry* token_map = nullptr;  // [tokens]; null if only the segments are needed
  int* window_ends = nullptr;          // [rows]: one past the last token of each row's window
};

template <int N>
struct Plan {
  int token_count = 0;
  int sequence_count = 0;
  int max_sequence_length = 0;  // of the sequence slices
  Mask mask;
  PerBranch<BranchPlan, N> branch;

  /// Whether each sequence has one token.
  [[nodiscard]] bool has_single_tokens() const {
    return token_count == sequence_count && max_sequence_length == 1;
  }
};

/// A plan for `micro_batch` whose tables a backend has yet to fill.
template <int N>
Plan<N> make_empty_plan(const MicroBatch& micro_batch) {
  Plan<N> plan{.token_count = micro_batch.token_count,
               .sequence_count = micro_batch.sequence_count,
               .mask = micro_batch.get_mask(),
               .branch = {}};
  for (int i = 0; i < micro_batch.sequence_count; ++i) {
    plan.max_sequence_length =
        max(plan.max_sequence_length, micro_batch.get_sequence(i).token_count);
  }
  return plan;
}

/// The maximum row count of `token_count` tokens in `sequence_count` slices, for any cursors.
constexpr int get_row_capacity(int token_count, int sequence_count, int scale) {
  return min(token_count, token_count / scale + sequence_count);
}

/// The offsets of a plan's tables in scratch memory.
template <int N>
class PlanLayout {
 public:
  template <class M>
  constexpr PlanLayout(Arena<M>& arena, std::span<const int> scales, int token_count,
                       int sequence_count) {
    for (int b = 0; b < N; ++b) {
      tables_[b] = {scales[to_size(b)], arena.template allocate<Segment>(sequence_count),
                    arena.template allocate<TokenMapEntry>(token_count),
                    arena.template allocate<int>(
                        get_row_capacity(token_count, sequence_count, scales[to_size(b)]))};
    }
  }

  Plan<N> make_empty_plan(std::byte* scratch, const MicroBatch& micro_batch) const {
    Plan<N> plan = detail::make_empty_plan<N>(micro_batch);
    for (int b = 0; b < N; ++b) {
      const Tables& tables = tables_[b];
      plan.branch[b] = {tables.scale, 0, tables.segments.resolve(scratch),
                        tables.token_map.resolve(scratch), tables.window_ends.resolve(scratch)};
    }
    return plan;
  }

 private:
  struct Tables {
    int scale = 1;
    Region<Segment> segments;
    Region<TokenMapEntry> token_map;
    Region<int> window_ends;
  };

  PerBranch<Tables, N> tables_{};
};

}  // namespace msgla::inline MSGLA_ABI::detail
