// The ops on q, k and v between their projection and the attention: the short causal convolution
// and the feature map.
#pragma once

#include "msgla/core/views.hpp"
#include "msgla/ops/formulas.hpp"
#include "msgla/ops/plan.hpp"
#include "msgla/ops/rowwise_op.hpp"
#include "msgla/ops/token_search.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Column offsets in a branch's projected rows: q | k | v | g | the gate's low-rank latent.
struct ProjectionOffsets {
  int head_count;
  int q, k, v, g, latent;
  int width;
};

template <class T>
struct FeatureBranch {
  ProjectionOffsets offsets;
  Rows<const T> in;         // [rows, offsets.g]
  Rows<T> out;              // [rows, offsets.g]
  const float* taps;        // [Taps, offsets.g]; the last tap is for the current row
  PerState<float> history;  // [Taps - 1, offsets.g]: the preceding rows, oldest first

  /// Calls visit(ColumnCount, first column, is_query_or_key) for each head of q, k and v.
  template <int DK, int DV, class Visit>
  MSGLA_HOST_DEVICE MSGLA_INLINE void for_each_head(Visit visit) const {
    for (int h = 0; h < offsets.head_count; ++h) {
      visit(ColumnCount<DK>{}, offsets.q + h * DK, true);
      visit(ColumnCount<DK>{}, offsets.k + h * DK, true);
      visit(ColumnCount<DV>{}, offsets.v + h * DV, false);
    }
  }

  /// Loads row `index` of a segment's input. A negative `index` reads the state's history.
  template <int Taps, class Accessor>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE auto load_input(Accessor columns,
                                                               const Segment& segment, int index,
                                                               int column) const {
    if (index >= 0) return columns.load(in[segment.first_row + index] + column);
    return columns.load(history[segment.sequence.state_index] +
                        Index{Taps - 1 + index} * offsets.g + column);
  }
};

/// One head of q, k or v, in up to `TileRows` consecutive rows of one segment.
template <class T, int Taps, int TileRows>
struct FeatureTile {
  static constexpr int halo = max(Taps - 1, 0);

  const FeatureBranch<T>& args;
  Segment segment;
  int first_row;
  int row_count;  // less than TileRows only at the segment's end
  int column;
  bool is_query_or_key;

  /// The input from row first_row - halo on. Rows past the tile's end repeat its last one.
  template <class Accessor>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE auto load_inputs(Accessor columns) const {
    const int first = first_row - segment.first_row - halo;
    const auto load_each = [&](auto load_input) {
      PerBranch<typename Accessor::V, halo + TileRows> inputs;
      MSGLA_UNROLL
      for (int i = 0; i < halo + TileRows; ++i) {
        inputs[i] = load_input(first + min(i, halo + row_count - 1));
      }
      return inputs;
    };
    if (halo == 0 || first >= 0) {  // with no branch between them, the loads overlap
      return load_each(
          [&](int i) { return columns.load(args.in[segment.first_row + i] + column); });
    }
    return load_each(
        [&](int i) { return args.template load_input<Taps>(columns, segment, i, column); });
  }

  /// Result i is the sum over t of taps[t] * rows[i + t], or with `IsReversed` rows[i + halo - t].
  /// Without taps it is rows[i].
  template <bool IsReversed = false, class Accessor, class V>
  [[nodiscard]] MSGLA_HOST_DEVICE MSGLA_INLINE PerBranch<V, TileRows> convolve(
      Accessor columns, const PerBranch<V, halo + TileRows>& rows) const {
    if constexpr (Taps == 0) {
      return rows;
    } else {
      PerBranch<V, TileRows> sums;
      MSGLA_UNROLL
      for (int tap = 0; tap < Taps; ++tap) {
        const V weights = columns.load(args.taps + tap * args.offsets.g + column);
        MSGLA_UNROLL
        for (int i = 0; i < TileRows; ++i) {
          sums[i] = fma(rows[i + (IsReversed ? halo - tap : tap)], weights,
                        tap > 0 ? sums[i] : columns.zero());
        }
      }
      return sums;
    }
  }

  /// Stores get_value(i) in each row i of the tile.
  template <class Accessor, class GetValue>
  MSGLA_HOST_DEVICE MSGLA_INLINE void store(Accessor columns, Rows<T> destination,
                                            GetValue get_value) const {
    MSGLA_UNROLL
    for (int i = 0; i < TileRows; ++i) {
      if (i < row_count) columns.store(destination[first_row + i] + column, get_value(i));
    }
  }
};

/// out = feature(silu(conv(in))); without taps, feature(in). The feature map does not apply to v.
/// An item is a range of tokens in one branch, and takes the tiles whose first row they complete.
template <class T, int DK, int DV, int Taps, Activation Feature, int N, int TileRows>
struct Features {
  using Scalar = T;
  using Tile = FeatureTile<T, Taps, TileRows>;
  static constexpr int tap_count = Taps;
  static constexpr int tile_rows = TileRows;
  static constexpr Activation feature = Feature;
  static constexpr int width = min((2 * DK + DV) * TileRows * max(Taps, 1), 16384);

  Plan<N> plan;
  PerBranch<FeatureBranch<T>, N> branch;

  [[nodiscard]] int get_item_count() const {
    int count = 0;
    for (int b = 0; b < N; ++b) count += get_range_count(b);
    return count;
  }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    for_each_vector(group, find_range(item), [](auto columns, const Tile& tile) {
      const auto sums = tile.convolve(columns, tile.load_inputs(columns));
      tile.store(columns, tile.args.out, [&](int i) {
        const auto value = Taps > 0 ? silu(sums[i]) : sums[i];
        return tile.is_query_or_key ? activate<Feature>(value) : value;
      });
    });
  }

  struct RangeIndex {
    int branch;
    int index;
  };

  [[nodiscard]] MSGLA_HOST_DEVICE int get_range_count(int b) const {
    return ceil_div(plan.token_count, get_range_size(b));
  }

  [[nodiscard]] MSGLA_HOST_DEVICE RangeIndex find_range(int item) const {
    int b = 0;
    while (b + 1 < N && item >= get_range_count(b)) item -= get_range_count(b++);
    return {b, item};
  }

  template <class Visit>
  MSGLA_HOST_DEVICE MSGLA_INLINE void for_each_head(int b, Visit visit) const {
    branch[b].template for_each_head<DK, DV>(visit);
  }

  /// Calls visit(columns, Tile) over the tiles of a range.
  template <class ThreadGroup, class Visit>
  MSGLA_HOST_DEVICE MSGLA_INLINE void for_each_vector(const ThreadGroup& group, RangeIndex range,
                                                      Visit visit) const {
    const BranchPlan& branch_plan = plan.branch[range.branch];
    const auto starts_tile = [&](int token) {
      const TokenMapEntry entry = branch_plan.token_map[token];
      return entry.completed_row != no_row && entry.row_in_segment % TileRows == 0;
    };
    const int first = range.index * get_range_size(range.branch);
    const int end = min(first + get_range_size(range.branch), plan.token_count);
    for (int token = find_token(group, {first, end}, starts_tile); token < end;) {
      const TokenMapEntry entry = branch_plan.token_map[token];
      const Segment segment = branch_plan.segments[entry.sequence_index];
      const int row_count = min(segment.row_count - entry.row_in_segment, TileRows);
      const FeatureBranch<T>& args = branch[range.branch];
      for_each_head(range.branch, [&](auto column_count, int column, bool is_query_or_key) {
        const Tile tile{args, segment, entry.completed_row, row_count, column, is_query_or_key};
        group.for_each_column(column_count, [&](auto columns) { visit(columns, tile); });
      });
      const int sequence_end = segment.sequence.first_token + segment.sequence.token_count;
      token = find_token(group, {min(sequence_end, end), end}, starts_tile);
    }
  }

 private:
  /// So that a range starts at most one tile of each sequence, and spans few sequences.
  [[nodiscard]] MSGLA_HOST_DEVICE int get_range_size(int b) const {
    return max(min(plan.branch[b].scale * TileRows, plan.max_sequence_length), 1);
  }
};

/// Stores each sequence's last input rows in its state. Runs after Features reads the old ones.
template <class T, int DK, int DV, int Taps, int N>
struct StoreConvHistory {
  static constexpr int width = (2 * DK + DV) * Taps;

  Plan<N> plan;
  PerBranch<FeatureBranch<T>, N> branch;

  [[nodiscard]] int get_item_count() const { return plan.sequence_count * N; }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    const FeatureBranch<T>& args = branch[item % N];
    const Segment segment = plan.branch[item % N].segments[item / N];
    if (segment.row_count == 0) return;
    float* history = args.history[segment.sequence.state_index];
    args.template for_each_head<DK, DV>(
        [&](auto column_count, int column, bool /*is_query_or_key*/) {
          group.for_each_column(column_count, [&](auto columns) {
            for (int i = 0; i < Taps - 1; ++i) {
              const int index = segment.row_count - (Taps - 1) + i;
              columns.store(history + i * args.offsets.g + column,
                            args.template load_input<Taps>(columns, segment, index, column));
            }
          });
        });
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
