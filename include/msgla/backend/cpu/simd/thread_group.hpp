// The thread group of a row-wise op on the CPU: one thread, with SIMD lanes across the columns.
#pragma once

#include <algorithm>
#include <limits>

#include "msgla/backend/cpu/formulas.hpp"
#include "msgla/backend/cpu/simd/vector.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// Accesses `Lanes` columns of any row.
template <int Lanes>
struct ColumnAccessor {
  using V = Simd<Lanes>;
  int column;

  MSGLA_INLINE V load(const float* row) const { return V::load(row + column); }
  MSGLA_INLINE void store(float* row, V value) const { value.store(row + column); }
  MSGLA_INLINE static V zero() { return 0.0F; }
};

struct ThreadGroup {
  static constexpr int rank() { return 0; }
  static constexpr int size() { return 1; }
  static void sync() {}

  /// For x <= 0. A call to expf would spill all vector registers.
  MSGLA_INLINE static float exp_nonpositive(float x) {
    using V = Simd<std::min(native_lane_count, 4)>;
    return add_exp(0, 1, max(V(x), -max_exp_argument)).get_first_lane();
  }

  template <class Number>
  static Number all_reduce_max(Number value) {
    return value;
  }

  template <class Number>
  static Number inclusive_scan(Number value, Number& sum) {
    return sum += value;
  }

  template <int Width, class Visit>
  MSGLA_INLINE static void for_each_column(ColumnCount<Width> /*column_count*/, Visit visit) {
    for_each_tile<Width, native_lane_count>([&](auto lanes, int first) MSGLA_INLINE_LAMBDA {
      visit(ColumnAccessor<decltype(lanes)::value>{first});
    });
  }

  template <int Width, class Term>
  MSGLA_INLINE static float sum_columns(ColumnCount<Width> column_count, Term term) {
    return reduce(
        column_count, term, 0.0F, [](auto a, auto b) { return a + b; },
        [](auto v) { return v.reduce_sum(); });
  }

  template <int Width, class Term>
  MSGLA_INLINE static float sum_thread_columns(ColumnCount<Width> column_count, Term term) {
    return sum_columns(column_count, term);
  }

  static float all_reduce_sum(float value) { return value; }

  template <int Width, class Term>
  MSGLA_INLINE static float max_columns(ColumnCount<Width> column_count, Term term) {
    const auto compute_max = [](auto a, auto b) {
      using std::max;
      return max(a, b);
    };
    return reduce(column_count, term, std::numeric_limits<float>::lowest(), compute_max,
                  [](auto v) { return v.reduce_max(); });
  }

 private:
  template <int Width, class Term, class Combine, class ReduceLanes>
  MSGLA_INLINE static float reduce(ColumnCount<Width> /*column_count*/, Term term, float identity,
                                   Combine combine, ReduceLanes reduce_lanes) {
    constexpr int vectorized_width = Width / native_lane_count * native_lane_count;
    float result = identity;
    if constexpr (vectorized_width > 0) {
      Simd<native_lane_count> lanes = term(ColumnAccessor<native_lane_count>{0});
      for (int first = native_lane_count; first < vectorized_width; first += native_lane_count) {
        lanes = combine(lanes, term(ColumnAccessor<native_lane_count>{first}));
      }
      result = reduce_lanes(lanes);
    }
    if constexpr (vectorized_width < Width) {
      result = combine(
          result, reduce_lanes(term(ColumnAccessor<Width - vectorized_width>{vectorized_width})));
    }
    return result;
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
