// Converts activations to e4m3 on the device.
#pragma once

#include "msgla/backend/cuda/arch/thread_group.cuh"
#include "msgla/backend/cuda/fp8/operands.cuh"
#include "msgla/ops/norm.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <int N>
__device__ __forceinline__ float find_max_magnitude(const FloatVector<N>& values) {
  float max_magnitude = 0;
#pragma unroll
  for (const float value : values.value) max_magnitude = fmaxf(max_magnitude, fabsf(value));
  return max_magnitude;
}

/// The maximum over each `LaneCount` consecutive lanes. The whole warp calls it.
template <int LaneCount>
__device__ __forceinline__ float all_reduce_magnitude(float max_magnitude) {
  if constexpr (LaneCount ==
                warp_size) {  // one instruction: positive floats are ordered as their bits are
    max_magnitude =
        __uint_as_float(__reduce_max_sync(full_warp_mask, __float_as_uint(max_magnitude)));
  } else {  // cub::WarpReduce would give the result to one lane only
#pragma unroll
    for (int offset = 1; offset < LaneCount; offset *= 2) {
      max_magnitude = fmaxf(max_magnitude, __shfl_xor_sync(full_warp_mask, max_magnitude, offset));
    }
  }
  return max_magnitude;
}

/// Stores values that are scaled already, in one access.
template <int N>
__device__ __forceinline__ void store_fp8(void* destination, const FloatVector<N>& values) {
  struct alignas(N) Vector {
    __nv_fp8x2_storage_t pairs[N / 2];
  } vector;
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    vector.pairs[i] = __nv_cvt_float2_to_fp8x2({values.value[2 * i], values.value[2 * i + 1]},
                                               __NV_SATFINITE, __NV_E4M3);
  }
  *static_cast<Vector*>(destination) = vector;
}

/// y = x, or RMSNorm(x) if there is a `norm_weight`, with one scale per row. The norm's 1 / rms(x)
/// goes into that scale.
template <int D>
struct QuantizeRows {
  static constexpr int width = D;

  Rows<const __nv_bfloat16> x;  // [tokens, D]
  Fp8Rows y;
  const float* norm_weight = nullptr;  // [D]
  float norm_eps = 0;

  [[nodiscard]] int get_item_count() const { return static_cast<int>(x.rows); }

  template <class ThreadGroup>
  __device__ void operator()(const ThreadGroup& group, int row) const {
    const auto load = [&](auto columns) {
      const auto values = columns.load(x[row]);
      return norm_weight != nullptr ? values * columns.load(norm_weight) : values;
    };
    const float scale = compute_fp8_scale(group.max_columns(ColumnCount<D>{}, [&](auto columns) {
      const auto values = load(columns);
      return max(values, 0.0F - values);
    }));
    const float factor =
        norm_weight != nullptr ? compute_inverse_rms<D>(group, x[row], norm_eps) : 1;
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      store(columns, y.values[row], load(columns) * fast_reciprocal(scale));
    });
    for (int i = group.rank(); i < D / fp8_block_size; i += group.size()) {
      y.scales[i][row] = scale * factor;
    }
  }

 private:
  template <int Count, int Stride>
  __device__ __forceinline__ static void store(ColumnAccessor<vector_width, Count, Stride> columns,
                                               E4m3* row,
                                               const FloatVector<vector_width * Count>& values) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      FloatVector<vector_width> vector;
#pragma unroll
      for (int j = 0; j < vector_width; ++j) vector.value[j] = values.value[i * vector_width + j];
      store_fp8(row + columns.column + i * Stride, vector);
    }
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
