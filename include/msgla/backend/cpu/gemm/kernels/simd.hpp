// The kernel of kernel.hpp for vector registers: each lane accumulates one output.
#pragma once

#include <cstdint>

#include "msgla/backend/cpu/gemm/formats/codes.hpp"
#include "msgla/backend/cpu/gemm/formats/panels.hpp"
#include "msgla/backend/cpu/simd/isa.hpp"

#ifdef MSGLA_HAS_SATURATING_DOT
#include "msgla/backend/cpu/gemm/kernels/saturating_dot.hpp"
#else
#include "msgla/backend/cpu/gemm/kernels/exact_dot.hpp"
#endif

namespace msgla::inline MSGLA_ABI::detail::cpu {

template <class Codes>
struct IntegerKernel : InputConstraints<Codes> {
  using Level = std::int8_t;
  static constexpr int level_multiple = codes_per_word<Codes>;
  static constexpr int code_bias = weight_bias;

  static constexpr int get_level_index(int k) { return k; }

  /// Calls visit(row, column, dot products) over a tile. `x` is a column of InputGroup.
  template <int Height, int Width, AnyPanelReader Reader>
  MSGLA_INLINE static void visit_dot_products(auto x, Reader& w, Index first_line,
                                              Count auto line_count, auto visit) {
    Tile<Height, Width> tile(x);
    for_each_index<Reader::unroll_count>(line_count, [&](Index line) MSGLA_INLINE_LAMBDA {
      w.template prefetch_next<Width>();
      MSGLA_UNROLL
      for (int part = 0; part < codes_per_byte<Codes>; ++part) {
        tile.add_products(x, line * codes_per_byte<Codes> + part, [&](int c) MSGLA_INLINE_LAMBDA {
          return unpack_levels(w.load(first_line + line, c), part);
        });
      }
    });
    tile.visit(visit);
  }

  /// The dot products of one group, for `Height` rows and `Width` outputs.
  template <int Height, int Width>
  class Tile {
   public:
    MSGLA_INLINE explicit Tile(auto x)
        : acc_([&](int r, int /*c*/) MSGLA_INLINE_LAMBDA {
            return ByteDot{code_bias != 0 ? broadcast_word(&x[r]->initial_sum) : Words{}};
          }) {}

    /// Adds the products of inputs [4 quad, 4 quad + 4) with the levels load_levels(column).
    MSGLA_INLINE void add_products(auto x, Index quad, auto load_levels) {
      acc_.add_outer_product(
          [&](int r) MSGLA_INLINE_LAMBDA {
            return ByteDot{broadcast_word(x[r]->levels.data() + 4 * quad)};
          },
          [&](int c) MSGLA_INLINE_LAMBDA { return ByteDot{load_levels(c)}; });
    }

    /// Calls f(row, column, dot products).
    MSGLA_INLINE void visit(auto f) {
      acc_.visit([&](int r, int c, const ByteDot& sums)
                     MSGLA_INLINE_LAMBDA { f(r, c, Floats::from_integers(sums.words)); });
    }

   private:
    GemmAccumulator<Height, Width, ByteDot> acc_;
  };

  /// The biased levels of a word's four bytes. Part 1 is the high nibble of each byte.
  MSGLA_INLINE static Words unpack_levels(Words packed, int part) {
    if constexpr (Codes::bit_count == 8) {
      return packed ^ (Word{code_bias} * 0x01010101U);
    } else {
      return lookup_bytes(biased_levels, part == 0 ? packed : packed >> 4U);
    }
  }

 private:
  static constexpr ByteTable biased_levels = [] {
    ByteTable table{};
    for (Word code = 0; code < table.size(); ++code) {
      table[code] = static_cast<std::uint8_t>(Codes::decode(code) + code_bias);
    }
    return table;
  }();
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
