// The gradients of one head over one segment, chunk by chunk. All reductions over value channels
// are GEMMs. The rest is a short recurrence per key channel, which never divides by a decay and
// never subtracts, so it is stable for any gates.
#pragma once

#include <algorithm>
#include <cstddef>

#include "msgla/backend/cpu/gemm/dense_gemm.hpp"
#include "msgla/backend/cpu/simd/thread_group.hpp"
#include "msgla/ops/backward/gla.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// The chunk size. The cost per row grows with it for pairs of rows, and shrinks for states.
template <int DK>
inline constexpr int snapshot_interval = DK < 64 ? 16 : 32;

template <int DK, int DV, class Gate>
class HeadBackward {
 public:
  /// `snapshots` has space for one state per `snapshot_interval` rows, and holds the initial one.
  HeadBackward(const GlaBranch<float, Gate>& in, const GlaGradients<float>& out,
               const Segment& segment, int head, float scale, float* snapshots)
      : in_(in),
        out_(out),
        segment_(segment),
        key_column_(head * DK),
        value_column_(head * DV),
        scale_(scale),
        snapshots_(snapshots) {}

  void run() const {
    const int chunk_count = ceil_div(segment_.row_count, chunk_size);
    for (int c = 0; c + 1 < chunk_count; ++c) {
      advance_state(load_chunk(c), get_snapshot(c), get_snapshot(c + 1));
    }
    for (int c = chunk_count - 1; c >= 0; --c) backward_chunk(load_chunk(c), get_snapshot(c));
  }

 private:
  static constexpr int chunk_size = snapshot_interval<DK>;
  static constexpr ColumnCount<DK> key_columns{};
  static constexpr std::size_t max_row_count = to_size(chunk_size);

  using KeyRow = float[to_size(DK)];

  /// Below, i and m count its rows, and P(i, m) is the product of the decays i + 1 to m.
  struct Chunk {
    alignas(64) KeyRow decay[max_row_count];
    KeyRow keys[max_row_count];  // k_i P(i, last)
    KeyRow total_decay;          // P(-1, last)
    int first_row;
    int row_count;
  };

  /// Reductions over value channels. `do` includes the scale; dS is that of the chunk's final
  /// state.
  struct ValueReductions {
    alignas(64) KeyRow state_d_out[max_row_count];  // S do_m, as S advances through the chunk
    KeyRow state_d_state;                           // rowsum(S * dS), likewise
    KeyRow d_state_v[max_row_count];                // dS v_i
    float pairs[max_row_count]
               [max_row_count];  // [i][m]: v_i . do_m, replaced by the score of m for i
  };

  [[nodiscard]] Chunk load_chunk(int index) const {
    Chunk chunk;
    chunk.first_row = segment_.first_row + index * chunk_size;
    chunk.row_count = std::min(segment_.row_count - index * chunk_size, chunk_size);
    std::fill_n(chunk.total_decay, DK, 1.0F);
    for (int i = chunk.row_count - 1; i >= 0; --i) {
      const int row = chunk.first_row + i;
      ThreadGroup::for_each_column(key_columns, [&](auto columns) {
        const auto decay = in_.gate.load_decay(columns, row, key_column_);
        columns.store(chunk.decay[i], decay);
        columns.store(chunk.keys[i],
                      columns.load(in_.k[row] + key_column_) * columns.load(chunk.total_decay));
        columns.store(chunk.total_decay, columns.load(chunk.total_decay) * decay);
      });
    }
    return chunk;
  }

  void advance_state(const Chunk& chunk, Rows<float> state, Rows<float> next) const {
    apply_decay(chunk, state, next);
    dense_gemm<Transpose::a>(get_rows(chunk, chunk.keys), get_values(chunk, in_.v), next,
                             WriteMode::add);
  }

  void backward_chunk(const Chunk& chunk, Rows<float> state) const {
    const Rows<float> d_state{out_.d_state[segment_.sequence.state_index] + Index{key_column_} * DV,
                              DK, DV};
    const auto v = get_values(chunk, in_.v);
    const auto d_out = get_values(chunk, out_.d_out);
    ValueReductions reductions;
    const Rows<float> pairs{reductions.pairs[0], chunk.row_count, chunk.row_count, chunk_size};
    dense_gemm<Transpose::b>(v, d_out, pairs, WriteMode::assign, scale_);
    dense_gemm<Transpose::b>(d_out, state, get_rows(chunk, reductions.state_d_out),
                             WriteMode::assign, scale_);
    dense_gemm<Transpose::b>(v, d_state, get_rows(chunk, reductions.d_state_v), WriteMode::assign);
    for (int key = 0; key < DK; ++key) {
      reductions.state_d_state[key] = ThreadGroup::sum_columns(
          ColumnCount<DV>{},
          [&](auto columns) { return columns.load(state[key]) * columns.load(d_state[key]); });
    }
    for (int i = 0; i < chunk.row_count; ++i) backward_row(chunk, i, reductions);

    const auto dv = get_values(chunk, out_.dv);
    dense_gemm<Transpose::none>(get_rows(chunk, chunk.keys), d_state, dv, WriteMode::assign);
    dense_gemm<Transpose::none>(pairs, d_out, dv, WriteMode::add, scale_);
    auto& queries = reductions.state_d_out;  // dead after backward_row
    decay_queries(chunk, queries);
    apply_decay(chunk, d_state, d_state);
    dense_gemm<Transpose::a>(get_rows(chunk, queries), d_out, d_state, WriteMode::add, scale_);
  }

  /// Advances `reductions` to the state after row i, and writes that row's dq, dk and d_gate. The
  /// gradient of that state is P(i, last) dS + the sum over m >= i of P(i, m) q_m^T do_m.
  void backward_row(const Chunk& chunk, int i, ValueReductions& reductions) const {
    const int row = chunk.first_row + i;
    const float* k = in_.k[row] + key_column_;
    alignas(64) KeyRow cumulative_decay;  // P(i, m)
    alignas(64) KeyRow dk{};
    alignas(64) KeyRow d_gate{};
    // One term of that gradient: `sum` is its product with the state, and `added` that with v_i.
    const auto add_term = [&](auto columns, auto weight, float* sum,
                              auto added) MSGLA_INLINE_LAMBDA {
      const auto decayed = columns.load(sum) * columns.load(chunk.decay[i]);
      columns.store(sum, fma(columns.load(k), added, decayed));
      columns.store(d_gate, fma(weight, decayed, columns.load(d_gate)));
      columns.store(dk, fma(weight, added, columns.load(dk)));
    };
    std::fill_n(cumulative_decay, DK, 1.0F);
    std::fill_n(reductions.pairs[i], i, 0.0F);
    for (int m = i; m < chunk.row_count; ++m) {
      const float pair = reductions.pairs[i][m];
      reductions.pairs[i][m] =
          ThreadGroup::sum_columns(key_columns, [&](auto columns) MSGLA_INLINE_LAMBDA {
            if (m > i) {
              columns.store(cumulative_decay,
                            columns.load(cumulative_decay) * columns.load(chunk.decay[m]));
            }
            const auto query = columns.load(in_.q[chunk.first_row + m] + key_column_) *
                               columns.load(cumulative_decay);
            add_term(columns, query, reductions.state_d_out[m], pair);
            return query * columns.load(k);
          });
    }
    ThreadGroup::for_each_column(key_columns, [&](auto columns) {
      add_term(columns, columns.load(cumulative_decay), reductions.state_d_state,
               columns.load(reductions.d_state_v[i]));
      const auto derivative = in_.gate.compute_derivative(columns.load(chunk.decay[i]));
      columns.store(out_.dq[row] + key_column_, columns.load(reductions.state_d_out[i]));
      columns.store(out_.dk[row] + key_column_, columns.load(dk));
      columns.store(out_.d_gate[row] + key_column_, columns.load(d_gate) * derivative);
    });
  }

  /// q_m P(-1, m)
  void decay_queries(const Chunk& chunk, KeyRow (&queries)[max_row_count]) const {
    ThreadGroup::for_each_column(key_columns, [&](auto columns) {
      auto cumulative_decay = columns.zero() + 1.0F;
      for (int m = 0; m < chunk.row_count; ++m) {
        cumulative_decay = cumulative_decay * columns.load(chunk.decay[m]);
        columns.store(queries[m],
                      columns.load(in_.q[chunk.first_row + m] + key_column_) * cumulative_decay);
      }
    });
  }

  static void apply_decay(const Chunk& chunk, Rows<float> source, Rows<float> destination) {
    for (int key = 0; key < DK; ++key) {
      const float decay = chunk.total_decay[key];
      ThreadGroup::for_each_column(ColumnCount<DV>{}, [&](auto columns) {
        columns.store(destination[key], columns.load(source[key]) * decay);
      });
    }
  }

  [[nodiscard]] Rows<float> get_snapshot(int index) const {
    return {snapshots_ + Index{index} * DK * DV, DK, DV};
  }

  template <class T>
  [[nodiscard]] Rows<T> get_values(const Chunk& chunk, Rows<T> all) const {
    return all.slice(chunk.first_row, chunk.row_count).columns(value_column_, DV);
  }

  /// The first `chunk.row_count` rows of `array`, as a matrix.
  template <class T>
  [[nodiscard]] static Rows<T> get_rows(const Chunk& chunk,
                                        T (&array)[max_row_count][to_size(DK)]) {
    return {array[0], chunk.row_count, DK};
  }

  const GlaBranch<float, Gate>& in_;
  const GlaGradients<float>& out_;
  Segment segment_;
  int key_column_;  // of the head
  int value_column_;
  float scale_;
  float* snapshots_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
