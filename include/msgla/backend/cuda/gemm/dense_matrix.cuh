// The weight layout of the CUDA backend's GEMMs.
#pragma once

#include <algorithm>
#include <cstddef>

#include "msgla/backend/cuda/arch/vector.cuh"
#include "msgla/core/views.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// W[out, in], row-major.
template <Number T>
struct DenseMatrix {
  using Element = T;

  const T* data;
  int rows;
  int cols;

  static constexpr std::size_t get_element_count(int row_count, int column_count) {
    return static_cast<std::size_t>(row_count) * column_count;
  }

  static constexpr std::size_t get_scratch_bytes(int /*row_count*/, int /*column_count*/) {
    return 0;
  }

  static void pack(Rows<const float> values, T* packed) {
    for (Index row = 0; row < values.rows; ++row) {
      packed = std::transform(values[row], values[row] + values.cols, packed,
                              [](float value) { return static_cast<T>(value); });
    }
  }

  [[nodiscard]] Rows<const T> get_rows() const { return {data, rows, cols}; }
  [[nodiscard]] __device__ T at(int row, int col) const { return data[Index{row} * cols + col]; }
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
