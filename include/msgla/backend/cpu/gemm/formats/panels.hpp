// The layout common to all weight formats. A matrix W[out, in] is split into panels of 64 outputs;
// the last one has the remainder, rounded up to a multiple of 16. A panel is a sequence of lines,
// each with one word per output. A format defines the contents of the words.
//
// A GEMM thus reads its weights sequentially. The layout is the same for every instruction set, and
// packed checkpoints store it: see docs/formats.md.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "msgla/backend/cpu/simd/accumulator.hpp"
#include "msgla/backend/cpu/simd/counts.hpp"
#include "msgla/backend/cpu/simd/words.hpp"
#include "msgla/core/views.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

inline constexpr int panel_width = 64;

/// Outputs whose words fill a cache line.
inline constexpr int line_outputs = 16;

/// One input's weights for the outputs of a cache line, before packing.
using LineWeights = float[line_outputs];

/// The accumulators of `Height` rows and `Width` outputs.
template <int Height, int Width, class V = Floats>
using GemmAccumulator = Accumulator<Height, RegisterTile<V, Width / native_lane_count>>;

/// Reads a column range of a panel that is small enough to stay in the cache.
struct PanelReader {
  static constexpr int unroll_count = native_lane_count == 1 ? 4 : 8;  // of a loop over lines

  const Word* data;
  Index line_width;

  [[nodiscard]] MSGLA_INLINE const Word* get_address(Index line, int output) const {
    return data + line * line_width + output;
  }

  [[nodiscard]] MSGLA_INLINE Words load(Index line, int output) const {
    return load_words(get_address(line, output));
  }

  /// Without the barrier, GCC would address all unrolled lines from one register, beyond the short
  /// offsets of a microcontroller's loads.
  MSGLA_INLINE void advance(Index line_count) {
    data += line_count * line_width;
    if constexpr (is_microcontroller) asm volatile("" : "+r"(data));
  }

  template <int Width>
  MSGLA_INLINE static void prefetch_next() {}
};

/// Reads a column range of any panel, and prefetches later weights.
struct PrefetchingPanelReader : PanelReader {
  static constexpr int unroll_count = 1;

  std::uintptr_t prefetch_address;  // may be past the end of the weights
  std::size_t prefetch_stride;      // in bytes, per cache line that is read

  /// A kernel calls this once per line, so that prefetching overlaps its arithmetic.
  template <int Width>
  MSGLA_INLINE void prefetch_next() {
    if constexpr (is_microcontroller) return;
    MSGLA_UNROLL
    for (int i = 0; i < Width / line_outputs; ++i, prefetch_address += prefetch_stride) {
      prefetch(prefetch_address);
    }
  }
};

template <class R>
concept AnyPanelReader = std::derived_from<R, PanelReader>;

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
