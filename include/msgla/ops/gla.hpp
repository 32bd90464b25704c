// The arguments of gated linear attention. Per head, with a = exp(log-gate):
//
//   S_i = Diag(a_i) S_{i-1} + k_i^T v_i        o_i = scale * q_i S_i
#pragma once

#include <concepts>
#include <cstddef>

#include "msgla/core/views.hpp"
#include "msgla/ops/deferred_updates.hpp"
#include "msgla/ops/gates.hpp"
#include "msgla/ops/plan.hpp"

namespace msgla::inline MSGLA_ABI {

/// Algorithm tag: updates the state token by token. It needs the least scratch memory.
struct Recurrent {};

/// Algorithm tag: updates the state once per chunk of `ChunkSize` rows; 0 lets the backend choose.
template <int ChunkSize = 0>
struct Chunkwise {
  static constexpr int chunk_size = ChunkSize;
};

template <class A>
concept Algorithm = std::same_as<A, Recurrent> || std::same_as<A, Chunkwise<A::chunk_size>>;

namespace detail {

template <class T, class Gate>
struct GlaBranch {
  int head_count;
  Rows<const T> q, k;  // [rows, heads * DK]
  Rows<const T> v;     // [rows, heads * DV]
  Gate gate;
  PerState<float> state;               // [heads, DK, DV]
  Rows<T> out;                         // [rows, heads * DV]
  PerState<float> deferred_updates{};  // one buffer per head; null to apply updates at once
};

template <class T, int DK, int DV, class Gate, int N>
struct Attention {
  using Branch = GlaBranch<T, Gate>;

  Plan<N> plan;
  PerBranch<Branch, N> branch;
  float scale;
  std::byte* scratch;           // of the backend's get_gla_scratch_bytes
  bool can_read_early = false;  // the preceding kernel writes neither the plan nor the state

  [[nodiscard]] MSGLA_HOST_DEVICE int count_heads() const {
    int total = 0;
    for (int b = 0; b < N; ++b) total += branch[b].head_count;
    return total;
  }

  /// Converts `head` from an index over all branches to one within its branch, which it returns.
  MSGLA_HOST_DEVICE int find_branch(int& head) const {
    int b = 0;
    while (b + 1 < N && head >= branch[b].head_count) head -= branch[b++].head_count;
    return b;
  }
};

/// The largest call that scratch memory must support. The counts are summed over all heads.
struct GlaCapacity {
  int value_dim = 0;
  std::size_t row_count = 0;
  std::size_t segment_count = 0;

  constexpr void add(int head_count, int rows_per_head, int sequence_count) {
    row_count += to_size(head_count) * to_size(rows_per_head);
    segment_count += to_size(head_count) * to_size(sequence_count);
  }
};

}  // namespace detail
}  // namespace msgla::inline MSGLA_ABI
