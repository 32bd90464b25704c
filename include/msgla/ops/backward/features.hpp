// Gradients of the feature map and the short convolution. The initial state is a constant.
#pragma once

#include "msgla/ops/features.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// In place: from the gradient of the output of Features to that of the convolution's output.
template <class Forward, int N>
struct FeaturesBackward {
  static constexpr int width = Forward::width;

  Forward features;
  PerBranch<Rows<typename Forward::Scalar>, N> d;  // [rows, offsets.g]

  [[nodiscard]] int get_item_count() const { return features.get_item_count(); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    constexpr bool has_taps = Forward::tap_count > 0;
    const auto range = features.find_range(item);
    features.for_each_vector(group, range, [&](auto columns, const auto& tile) {
      PerBranch<typename decltype(columns)::V, Forward::tile_rows> d_out;
      MSGLA_UNROLL
      for (int i = 0; i < Forward::tile_rows; ++i) {
        const int row = tile.first_row + min(i, tile.row_count - 1);
        d_out[i] = columns.load(d[range.branch][row] + tile.column);
      }
      const auto sums = tile.convolve(columns, tile.load_inputs(columns));
      tile.store(columns, d[range.branch], [&](int i) {
        auto value = d_out[i];
        if (tile.is_query_or_key) {
          value = value * compute_activation_derivative<Forward::feature>(has_taps ? silu(sums[i])
                                                                                   : sums[i]);
        }
        return has_taps ? value * compute_activation_derivative<Activation::silu>(sums[i]) : value;
      });
    });
  }
};

/// d_in[row] = sum over t of taps[t] * d[row + Taps - 1 - t]. The gradient of taps[t] is the sum of
/// d[row] * in[row - (Taps - 1) + t], of which each item stores its part.
template <class Forward, int N>
struct ConvBackward {
  using T = Forward::Scalar;
  static constexpr int width = Forward::width;

  struct Branch {
    Rows<const T> d;
    Rows<T> d_in;
    Rows<T> tap_terms;  // [ranges, Taps * offsets.g]
  };

  Forward features;
  PerBranch<Branch, N> branch;

  [[nodiscard]] int get_item_count() const { return features.get_item_count(); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    constexpr int tap_count = Forward::tap_count;
    constexpr int window_size = Forward::tile_rows + tap_count - 1;
    const auto range = features.find_range(item);
    const Branch& gradients = branch[range.branch];
    const auto get_terms = [&](int tap, int column) {
      return gradients.tap_terms[range.index] + tap * features.branch[range.branch].offsets.g +
             column;
    };
    features.for_each_head(range.branch, [&](auto column_count, int column, bool) {
      group.for_each_column(column_count, [&](auto columns) {
        for (int tap = 0; tap < tap_count; ++tap)
          columns.store(get_terms(tap, column), columns.zero());
      });
    });
    features.for_each_vector(group, range, [&](auto columns, const auto& tile) {
      using V = decltype(columns)::V;
      const int end_row = tile.segment.first_row + tile.segment.row_count;
      PerBranch<V, window_size> d;
      MSGLA_UNROLL
      for (int i = 0; i < window_size; ++i) {
        const V loaded =
            columns.load(gradients.d[min(tile.first_row + i, end_row - 1)] + tile.column);
        d[i] = tile.first_row + i < end_row ? loaded : columns.zero();
      }
      const auto inputs = tile.load_inputs(columns);
      PerBranch<V, tap_count> terms;
      MSGLA_UNROLL
      for (int tap = 0; tap < tap_count; ++tap) {
        terms[tap] = columns.load(get_terms(tap, tile.column));
        MSGLA_UNROLL
        for (int i = 0; i < Forward::tile_rows; ++i)
          terms[tap] = fma(d[i], inputs[i + tap], terms[tap]);
      }
      MSGLA_UNROLL
      for (int tap = 0; tap < tap_count; ++tap)
        columns.store(get_terms(tap, tile.column), terms[tap]);
      const auto d_in = tile.template convolve<true>(columns, d);
      tile.store(columns, gradients.d_in, [&](int i) { return d_in[i]; });
    });
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
