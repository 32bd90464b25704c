// The e4m3 operands of a GEMM, with fp32 scales in the layouts that cuBLASLt requires.
#pragma once

#include <cuda_fp8.h>

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "msgla/backend/cuda/gemm/dense_matrix.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

using E4m3 = __nv_fp8_e4m3;

/// The values along K that share a scale.
inline constexpr int fp8_block_size = 128;

/// The scale that maps `max_magnitude` to e4m3's largest value. Its reciprocal is finite.
MSGLA_HOST_DEVICE inline float compute_fp8_scale(float max_magnitude) {
  return fmaxf(max_magnitude, 1e-30F) * (1.0F / 448);
}

/// The left operand of a GEMM: x[row][k] = values[row][k] * scales[k / 128][row].
struct Fp8Rows {
  /// cuBLASLt takes only multiples of this many rows.
  static constexpr int row_multiple = 4;

  Rows<E4m3> values;
  Rows<float> scales;

  Fp8Rows() = default;

  /// `memory` has get_bytes(row_count, column_count): less than in bf16, from 5 rows on.
  Fp8Rows(void* memory, Index row_count, Index column_count)
      : values(static_cast<E4m3*>(memory), row_count, column_count),
        scales(reinterpret_cast<float*>(values[round_up(row_count, row_multiple)]),
               column_count / fp8_block_size, round_up(row_count, row_multiple)) {}

  static constexpr std::size_t get_bytes(Index row_count, Index column_count) {
    return round_up(row_count, row_multiple) *
           (column_count + column_count / fp8_block_size * sizeof(float));
  }
};

/// The right operand: w[row][k] = values[row][k] * scales[row / 128][k / 128].
struct Fp8Blocks {
  Rows<E4m3> values;
  Rows<float> scales;

  /// `memory` has get_bytes(row_count, column_count).
  Fp8Blocks(void* memory, Index row_count, Index column_count)
      : values(static_cast<E4m3*>(memory), row_count, column_count),
        scales(reinterpret_cast<float*>(values[row_count]), ceil_div(row_count, fp8_block_size),
               get_scale_stride(column_count)) {}

  static constexpr std::size_t get_bytes(Index row_count, Index column_count) {
    return row_count * column_count +
           ceil_div(row_count, fp8_block_size) * get_scale_stride(column_count) * sizeof(float);
  }

 private:
  static constexpr Index get_scale_stride(Index column_count) {
    return round_up(column_count / fp8_block_size, 4);
  }
};

/// Weights W[rows, cols]: a bf16 DenseMatrix, and then the same as Fp8Blocks with equal scales.
struct Fp8Matrix {
  using Element = __nv_bfloat16;

  const Element* data;
  int rows;
  int cols;  // a multiple of fp8_block_size

  static constexpr std::size_t get_element_count(int row_count, int column_count) {
    return DenseMatrix<Element>::get_element_count(row_count, column_count) +
           Fp8Blocks::get_bytes(row_count, column_count) / sizeof(Element);
  }

  static void pack(Rows<const float> values, Element* packed) {
    DenseMatrix<Element>::pack(values, packed);
    float max_magnitude = 0;
    for (Index row = 0; row < values.rows; ++row) {
      for (Index k = 0; k < values.cols; ++k) {
        max_magnitude = std::max(max_magnitude, std::abs(values[row][k]));
      }
    }
    const float scale = compute_fp8_scale(max_magnitude);
    const Fp8Blocks blocks = locate_blocks(packed, values.rows, values.cols);
    for (Index row = 0; row < values.rows; ++row) {
      std::transform(values[row], values[row] + values.cols, blocks.values[row],
                     [scale](float value) { return E4m3(value / scale); });
    }
    std::fill(blocks.scales.data, blocks.scales[blocks.scales.rows], scale);
  }

  static Fp8Blocks locate_blocks(Element* packed, Index row_count, Index column_count) {
    return {packed + row_count * column_count, row_count, column_count};
  }

  /// Only for reading.
  [[nodiscard]] Fp8Blocks get_blocks() const {
    return locate_blocks(const_cast<Element*>(data), rows, cols);
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
