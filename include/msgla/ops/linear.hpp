// An affine map of any width: a GEMM, and a row-wise op for its bias.
#pragma once

#include <cstddef>

#include "msgla/core/views.hpp"
#include "msgla/ops/batch.hpp"
#include "msgla/ops/gemm.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// y += bias; 0 where masked. Its accesses are scalar, so rows need no alignment.
template <class T>
struct AddBias {
  static constexpr int width = 256;

  Rows<T> y;
  const float* bias;  // [y.cols]
  Mask mask;

  [[nodiscard]] int get_item_count() const { return static_cast<int>(y.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int row) const {
    T* values = y[row];
    const bool is_active = mask[row];
    for (Index i = group.rank(); i < y.cols; i += group.size()) {
      values[i] = static_cast<T>(is_active ? static_cast<float>(values[i]) + bias[i] : 0.0F);
    }
  }
};

/// The sizes are 0 if they are not constant.
template <class Matrix, int InputSize = 0, int OutputSize = 0>
struct LinearWeights {
  Matrix weight;      // [outputs, inputs]
  const float* bias;  // [outputs]; null for no bias, which excludes a mask
};

/// y = x W^T + bias; 0 where masked. `scratch` has Matrix::get_scratch_bytes(x.rows, x.cols) bytes.
template <class B, class Matrix, int InputSize, int OutputSize>
void apply_linear(B& backend, const LinearWeights<Matrix, InputSize, OutputSize>& weights,
                  Rows<const typename B::Scalar> x, Rows<typename B::Scalar> y, Mask mask,
                  std::byte* scratch = nullptr) {
  using T = B::Scalar;
  backend.gemm(make_gemm_group<OutputSize, InputSize>(
                   GemmArgs<Matrix, T>{x, weights.weight, y, {}, scratch}),
               IdentityEpilogue{});
  if (weights.bias != nullptr) backend.run(AddBias<T>{y, weights.bias, mask});
}

}  // namespace msgla::inline MSGLA_ABI::detail
