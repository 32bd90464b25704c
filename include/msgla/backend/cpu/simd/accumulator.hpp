// An accumulator tile in registers: the inner loop of every CPU GEMM.
#pragma once

#include "msgla/backend/cpu/simd/vector.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// `Height` rows of the RegisterTile `Tile`. Callbacks get a row and a column within it.
template <int Height, class Tile>
class Accumulator {
  using V = Tile::V;

 public:
  /// tile(row, column) = initialize(row, column)
  template <class Initialize>
  MSGLA_INLINE explicit Accumulator(Initialize initialize) {
    visit([&](int row, int column, V& sum) MSGLA_INLINE_LAMBDA { sum = initialize(row, column); });
  }

  /// tile(row, column) += left(row) * right(column)
  template <class Left, class Right>
  MSGLA_INLINE void add_outer_product(Left left, Right right) {
    if constexpr (Height == 1) {  // no value of `right` needs to stay in a register
      const auto scalar = left(0);
      MSGLA_UNROLL
      for (int i = 0; i < Tile::vector_count; ++i) {
        values_[0][i] = fma(scalar, right(i * V::lanes), values_[0][i]);
      }
      return;
    }
    V right_values[Tile::vector_count];
    MSGLA_UNROLL
    for (int i = 0; i < Tile::vector_count; ++i) right_values[i] = right(i * V::lanes);
    MSGLA_UNROLL
    for (int row = 0; row < Height; ++row) {
      const auto scalar = left(row);
      MSGLA_UNROLL
      for (int i = 0; i < Tile::vector_count; ++i) {
        values_[row][i] = fma(scalar, right_values[i], values_[row][i]);
      }
    }
  }

  /// tile(row, column) += sum over k < depth of left(row, k) * right(k, column)
  template <class Left, class Right>
  MSGLA_INLINE void add_matmul(int depth, Left left, Right right) {
    for (int k = 0; k < depth; ++k) {
      add_outer_product([&](int row) MSGLA_INLINE_LAMBDA { return left(row, k); },
                        [&](int column) MSGLA_INLINE_LAMBDA { return right(k, column); });
    }
  }

  [[nodiscard]] MSGLA_INLINE V& at(int row, int column) { return values_[row][column / V::lanes]; }

  /// Calls f(row, column, vector) over the tile.
  template <class F>
  MSGLA_INLINE void visit(F f) {
    MSGLA_UNROLL
    for (int row = 0; row < Height; ++row) {
      MSGLA_UNROLL
      for (int i = 0; i < Tile::vector_count; ++i) f(row, i * V::lanes, values_[row][i]);
    }
  }

 private:
  V values_[to_size(Height)][to_size(Tile::vector_count)];
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
