// GEMMs on unpacked row-major matrices, for the backward pass. They call Eigen's kernel directly:
// each product expression would instantiate two GEMVs and a lazy product too.
#pragma once

#include <algorithm>

#include "msgla/backend/cpu/simd/vector.hpp"
#include "msgla/core/views.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

/// Which operand of a GEMM is transposed.
enum class Transpose { none, a, b };

/// c = alpha op(a) op(b), or that added to c.
template <Transpose Op>
MSGLA_NOINLINE void dense_gemm(Rows<const float> a, Rows<const float> b, Rows<float> c,
                               WriteMode mode, float alpha = 1) {
  const Index depth = Op == Transpose::a ? a.rows : a.cols;
  for (Index row = 0; mode == WriteMode::assign && row < c.rows; ++row) {
    std::fill_n(c[row], c.cols, 0.0F);
  }
  if (depth == 0 || c.rows == 0 || c.cols == 0) return;
  if (Op != Transpose::b && c.rows == 1) {  // a GEMV, for which packing b would not pay
    using V = Simd<native_lane_count>;
    for (Index k = 0; k < depth; ++k) {
      const float weight = alpha * (Op == Transpose::a ? a[k][0] : a[0][k]);
      Index i = 0;
      for (; i + V::lanes <= c.cols; i += V::lanes) {
        fma(V(weight), V::load(b[k] + i), V::load(c.data + i)).store(c.data + i);
      }
      for (; i < c.cols; ++i) c.data[i] += weight * b[k][i];
    }
    return;
  }
  using Eigen::ColMajor, Eigen::Dynamic, Eigen::RowMajor;
  constexpr int a_order = Op == Transpose::a ? ColMajor : RowMajor;
  constexpr int b_order = Op == Transpose::b ? ColMajor : RowMajor;
  Eigen::internal::gemm_blocking_space<RowMajor, float, float, Dynamic, Dynamic, Dynamic> blocking(
      c.rows, c.cols, depth, 1, true);
  Eigen::internal::general_matrix_matrix_product<Index, float, a_order, false, float, b_order,
                                                 false, RowMajor, 1>::run(c.rows, c.cols, depth,
                                                                          a.data, a.stride, b.data,
                                                                          b.stride, c.data, 1,
                                                                          c.stride, alpha,
                                                                          blocking);
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
