// Gated linear attention for one head, token by token or chunk by chunk.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "msgla/backend/cpu/gla/row_prefetcher.hpp"
#include "msgla/backend/cpu/simd/accumulator.hpp"
#include "msgla/backend/cpu/simd/thread_group.hpp"
#include "msgla/ops/gla.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// Key channels are independent and their outputs add, so wide heads are tiled by this many keys.
/// That bounds the stack size.
inline constexpr int max_tile_keys = 128;

/// The accumulator tile of a chunk's GEMMs.
inline constexpr int tile_rows = 4;
inline constexpr int tile_vectors = vector_register_count == 32 ? 4 : 3;

/// Partial sums of a step's gate logit. With one, its latency would exceed the state update's.
inline constexpr int gate_accumulator_count = 4;

/// `Keys` key channels of one head of one sequence.
template <int Keys, int DV, class Gate>
struct KeyTile {
  Rows<const float> q, k, v;
  const Gate& gate;
  int gate_column;
  Rows<float> state;  // [Keys, DV]
  Rows<float> out;
  float scale;
  WriteMode write_mode;

  /// Steps through rows [first_row, end_row). A decay is a long dependency chain, so those of
  /// several rows are computed first, in full vectors however few the keys are.
  void run_steps(int first_row, int end_row) const {
    constexpr int max_row_count = max_tile_keys / Keys;
    alignas(64) float decays[max_tile_keys];
    for (int row = first_row; row < end_row; row += max_row_count) {
      const int row_count = std::min(max_row_count, end_row - row);
      const int last_vector = (row_count * Keys - 1) / native_lane_count * native_lane_count;
      Simd<native_lane_count>(0.0F).store(&decays[last_vector]);
      for (int r = 0; r < row_count; ++r) {
        ThreadGroup::for_each_column(ColumnCount<Keys>{}, [&](auto columns) MSGLA_INLINE_LAMBDA {
          columns.store(&decays[Index{r} * Keys], gate.template load_input<gate_accumulator_count>(
                                                      columns, row + r, gate_column));
        });
      }
      for (int i = 0; i <= last_vector; i += native_lane_count) {
        gate.to_decay(Simd<native_lane_count>::load(&decays[i])).store(&decays[i]);
      }
      for (int r = 0; r < row_count; ++r) step(row + r, &decays[Index{r} * Keys]);
    }
  }

  /// S = Diag(decays) S + k^T v, then o = q S, in one pass over the state.
  MSGLA_INLINE void step(int row, const float* decays) const {
    for_each_register_tile<DV, vector_register_count / 2>(
        [&](auto register_tile, int column)
            MSGLA_INLINE_LAMBDA { step_columns<decltype(register_tile)>(row, column, decays); });
  }

  /// The same as `row_count` steps, as GEMMs: O = Q' S + A V, S = Diag(decay) S + K'^T V.
  /// `row_count` is a multiple of `tile_rows`, and at most `ChunkSize`.
  template <int ChunkSize>
  void run_chunk(int row, int row_count) const {
    ChunkOperands<ChunkSize> operands;
    operands.row_count = row_count;
    compute_chunk_operands(row, operands);
    Prefetcher prefetcher = make_prefetcher(row + row_count, row_count);
    for_each_register_tile<DV, tile_vectors>([&](auto register_tile, int column) {
      using Tile = decltype(register_tile);
      // Rows a power of two apart would evict each other from the L1 cache.
      typename Tile::V values[to_size(ChunkSize)][to_size(Tile::vector_count)];
      for (int j = 0; j < row_count; ++j) {
        for (int i = 0; i < Tile::vector_count; ++i) {
          values[j][i] = Tile::V::load(v[row + j] + column + i * Tile::V::lanes);
        }
      }
      const auto value = [&](int j, int i)
                             MSGLA_INLINE_LAMBDA { return values[j][i / Tile::V::lanes]; };
      for (int first = 0; first < row_count; first += tile_rows) {
        compute_outputs<Tile>(row, first, column, operands, value, prefetcher);
      }
      update_state<Tile>(column, operands, value, prefetcher);
    });
  }

 private:
  static constexpr bool exceeds_l1_cache = Keys * DV > 4096;

  using TokenTile = float[tile_rows][to_size(Keys)];

  template <int ChunkSize>
  struct alignas(64) ChunkOperands {
    static constexpr std::size_t max_row_count = to_size(ChunkSize);
    static constexpr std::size_t key_count = to_size(Keys);

    float queries[max_row_count][key_count];     // Q': q, decayed from the chunk's start
    float keys[key_count][max_row_count];        // K'^T: k, decayed to the chunk's end
    float scores[max_row_count][max_row_count];  // A: lower triangular
    float decay[key_count];                      // of the entire chunk
    int row_count;
  };

  static constexpr bool has_log_gates = std::same_as<Gate, LogGate<float>>;
  static constexpr int segment_width = min(max(Keys, DV), 64);
  static constexpr int segment_count =
      (has_log_gates ? 3 : 2) * ceil_div(Keys, segment_width) + 2 * ceil_div(DV, segment_width);
  using Prefetcher = RowPrefetcher<segment_width, segment_count>;

  /// The next chunk's prefetches are spread evenly over both GEMMs: one call per tile of the state,
  /// and one per this many keys of a tile of the outputs.
  static constexpr int keys_per_prefetch = 16;

  /// The segments of one such call.
  static constexpr int get_prefetch_count(int chunk_size) {
    const int call_count =
        ceil_div(DV, tile_vectors * native_lane_count) *
        (ceil_div(Keys, tile_rows) + chunk_size / tile_rows * ceil_div(Keys, keys_per_prefetch));
    return ceil_div(chunk_size * segment_count, call_count);
  }

  /// For the inputs and outputs of rows [first_row, first_row + row_count).
  [[nodiscard]] MSGLA_INLINE Prefetcher make_prefetcher(int first_row, int row_count) const {
    Prefetcher prefetcher(first_row, min<Index>(first_row + row_count, q.rows));
    prefetcher.add(q, Keys);
    prefetcher.add(k, Keys);
    if constexpr (has_log_gates) prefetcher.add(gate.values.columns(gate_column, Keys), Keys);
    prefetcher.add(v, DV);
    prefetcher.add(out, DV);
    return prefetcher;
  }

  template <class V>
  MSGLA_INLINE void store_output(float* destination, V sum) const {
    (write_mode == WriteMode::add ? fma(sum, scale, V::load(destination)) : sum * scale)
        .store(destination);
  }

  template <class Tile>
  MSGLA_INLINE void step_columns(int row, int column, const float* decays) const {
    using V = Tile::V;
    V values[to_size(Tile::vector_count)];
    V acc[to_size(Tile::vector_count)];
    MSGLA_UNROLL
    for (int i = 0; i < Tile::vector_count; ++i) {
      values[i] = V::load(v[row] + column + i * V::lanes);
      acc[i] = 0.0F;
    }
    const float* queries = q[row];
    const float* keys = k[row];
    float* elements = state.data + column;
    for (int c = 0; c < Keys; ++c, elements += DV) {
      const V decay = decays[c];
      const V key = keys[c];
      const V query = queries[c];
      MSGLA_UNROLL
      for (int i = 0; i < Tile::vector_count; ++i) {
        if constexpr (exceeds_l1_cache) {
          prefetch(reinterpret_cast<std::uintptr_t>(elements + i * V::lanes) +
                   sizeof(float) * 4 * DV);
        }
        const V element = fma(V::load(elements + i * V::lanes), decay, key * values[i]);
        element.store(elements + i * V::lanes);
        acc[i] = fma(query, element, acc[i]);
      }
    }
    MSGLA_UNROLL
    for (int i = 0; i < Tile::vector_count; ++i) {
      store_output(out[row] + column + i * V::lanes, acc[i]);
    }
  }

  // It only multiplies decays, each at most 1, and never divides, so it is stable for any gates.
  template <int ChunkSize>
  void compute_chunk_operands(int row, ChunkOperands<ChunkSize>& operands) const {
    transpose_keys(row, operands);
    std::fill_n(operands.decay, Keys, 1.0F);
    for (int i = 0; i < operands.row_count; i += tile_rows) {
      alignas(64) TokenTile decays;
      alignas(64) TokenTile queries;
      for (int r = 0; r < tile_rows; ++r) {
        ThreadGroup::for_each_column(ColumnCount<Keys>{}, [&](auto columns) MSGLA_INLINE_LAMBDA {
          const auto decay = gate.load_decay(columns, row + i + r, gate_column);
          const auto cumulative_decay = columns.load(operands.decay) * decay;
          const auto query = columns.load(q[row + i + r]);
          columns.store(decays[r], decay);
          columns.store(queries[r], query);
          columns.store(operands.decay, cumulative_decay);
          columns.store(operands.queries[i + r], query * cumulative_decay);
        });
      }
      for_each_tile<ChunkSize, native_lane_count>([&](auto lanes, int first) MSGLA_INLINE_LAMBDA {
        if (first < i + tile_rows) {
          compute_scores<Simd<decltype(lanes)::value>>(i, first, decays, queries, operands);
        }
      });
    }
  }

  /// Complete square tiles are transposed in registers.
  template <int ChunkSize>
  MSGLA_INLINE void transpose_keys(int row, ChunkOperands<ChunkSize>& operands) const {
    constexpr int tile_size = Keys % native_lane_count == 0 ? native_lane_count : 1;
    if (operands.row_count < ChunkSize) std::memset(operands.keys, 0, sizeof operands.keys);
    int j = 0;
    for (; tile_size > 1 && j + tile_size <= operands.row_count; j += tile_size) {
      for (int c = 0; c < Keys; c += tile_size) {
        Simd<native_lane_count>::transpose(k[row + j] + c, k.stride, operands.keys[c] + j,
                                           ChunkSize);
      }
    }
    for (; j < operands.row_count; ++j) {
      for (int c = 0; c < Keys; ++c) operands.keys[c][j] = k[row + j][c];
    }
  }

  /// Advances the keys of the tokens from `first` on, one per lane, through `tile_rows` tokens from
  /// `i` on. Each token decays the earlier keys, and is scored against those and its own key.
  template <class V, int ChunkSize>
  MSGLA_INLINE static void compute_scores(int i, int first, const TokenTile& decays,
                                          const TokenTile& queries,
                                          ChunkOperands<ChunkSize>& operands) {
    const V key_offsets = V::get_lane_indices() + static_cast<float>(first - i);
    Accumulator<tile_rows, RegisterTile<V, 1>> scores([](int, int)
                                                          MSGLA_INLINE_LAMBDA { return V(0.0F); });
    for (int c = 0; c < Keys; ++c) {
      V keys = V::load(operands.keys[c] + first);
      scores.visit([&](int r, int /*column*/, V& sum) MSGLA_INLINE_LAMBDA {
        keys = select_if_at_least(key_offsets, static_cast<float>(r), keys, keys * decays[r][c]);
        sum = fma(keys, queries[r][c], sum);
      });
      keys.store(operands.keys[c] + first);
    }
    scores.visit([&](int r, int /*column*/, V sum) MSGLA_INLINE_LAMBDA {
      select_if_at_least(key_offsets, static_cast<float>(r + 1), 0.0F, sum)
          .store(operands.scores[i + r] + first);
    });
  }

  template <class Tile, int ChunkSize>
  void compute_outputs(int row, int first, int column, const ChunkOperands<ChunkSize>& operands,
                       auto value, Prefetcher& prefetcher) const {
    using V = Tile::V;
    const float* elements = state.data + column;
    Accumulator<tile_rows, Tile> tile([](int, int) MSGLA_INLINE_LAMBDA { return V(0.0F); });
    for_each_tile<Keys, keys_per_prefetch>([&](auto key_count, int first_key) MSGLA_INLINE_LAMBDA {
      prefetcher.prefetch_next(get_prefetch_count(ChunkSize));
      const float* queries = operands.queries[first] + first_key;
      const float* key_elements = elements + Index{first_key} * DV;
      tile.add_matmul(
          key_count, [&](Index r, Index c) MSGLA_INLINE_LAMBDA { return queries[r * Keys + c]; },
          [&](Index c, int i) MSGLA_INLINE_LAMBDA { return V::load(key_elements + c * DV + i); });
    });
    const auto weight = [&](int r, int j)
                            MSGLA_INLINE_LAMBDA { return operands.scores[first + r][j]; };
    tile.add_matmul(first + 1, weight, value);
    // A row skips the later values: its score of 0 would still propagate a NaN.
    MSGLA_UNROLL
    for (int j = 1; j < tile_rows; ++j) {
      tile.visit([&](int r, int i, V& sum) MSGLA_INLINE_LAMBDA {
        if (r >= j) sum = fma(V(weight(r, first + j)), value(first + j, i), sum);
      });
    }
    const Rows<float> out_tile = out.slice(row + first, tile_rows).columns(column, 0);
    tile.visit([&](int r, int i, V sum)
                   MSGLA_INLINE_LAMBDA { store_output(out_tile[r] + i, sum); });
  }

  template <class Tile, int ChunkSize>
  void update_state(int column, const ChunkOperands<ChunkSize>& operands, auto value,
                    Prefetcher& prefetcher) const {
    using V = Tile::V;
    for_each_tile<Keys, tile_rows>([&](auto height, int first) MSGLA_INLINE_LAMBDA {
      prefetcher.prefetch_next(get_prefetch_count(ChunkSize));
      float* elements = state.data + Index{first} * DV + column;
      // The state may be in the L2 cache. Adding it last hides that latency.
      Accumulator<decltype(height)::value, Tile> tile([&](Index r, int i) MSGLA_INLINE_LAMBDA {
        return value(0, i) * operands.keys[first + r][0];
      });
      tile.add_matmul(
          operands.row_count - 1,
          [&](int r, int j) MSGLA_INLINE_LAMBDA { return operands.keys[first + r][j + 1]; },
          [&](int j, int i) MSGLA_INLINE_LAMBDA { return value(j + 1, i); });
      tile.visit([&](Index r, int i, V sum) MSGLA_INLINE_LAMBDA {
        float* destination = elements + r * DV + i;
        fma(V::load(destination), operands.decay[first + r], sum).store(destination);
      });
    });
  }
};

/// Calls visit(KeyTile) for the tiles of one head.
template <int DK, int DV, class Gate, class Visit>
MSGLA_INLINE void for_each_key_tile(const GlaBranch<float, Gate>& branch, int state_index, int head,
                                    float scale, Visit visit) {
  for_each_tile<DK, max_tile_keys>([&](auto keys, int first_key) MSGLA_INLINE_LAMBDA {
    const int column = head * DK + first_key;
    visit(KeyTile<decltype(keys)::value, DV, Gate>{
        .q = branch.q.columns(column, keys),
        .k = branch.k.columns(column, keys),
        .v = branch.v.columns(Index{head} * DV, DV),
        .gate = branch.gate,
        .gate_column = column,
        .state = {branch.state[state_index] + Index{column} * DV, keys, DV},
        .out = branch.out.columns(Index{head} * DV, DV),
        .scale = scale,
        .write_mode = first_key == 0 ? WriteMode::assign : WriteMode::add});
  });
}

/// Runs one head over one segment: chunks first, if `ChunkSize` is not 0, then single steps.
template <int DK, int DV, int ChunkSize, class Gate>
void attend_head(const GlaBranch<float, Gate>& branch, const Segment& segment, int head,
                 float scale) {
  const int end = segment.first_row + segment.row_count;
  for_each_key_tile<DK, DV>(
      branch, segment.sequence.state_index, head, scale, [&](const auto& key_tile) {
        int row = segment.first_row;  // NOLINT(misc-const-correctness): chunks advance it
        if constexpr (ChunkSize > 0) {
          while (end - row >= tile_rows) {
            const int row_count = std::min(ChunkSize, (end - row) / tile_rows * tile_rows);
            key_tile.template run_chunk<ChunkSize>(row, row_count);
            row += row_count;
          }
        }
        key_tile.run_steps(row, end);
      });
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
