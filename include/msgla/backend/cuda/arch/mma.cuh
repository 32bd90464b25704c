// A warp's tensor core operations, in bf16, fp16, and fp32 as three TF32 MMAs (3xTF32).
//
// In an 8 x 8 matrix, lane 4g + c holds columns 2c and 2c + 1 of row g. A 16 x 16 fragment is four
// of these: top left, bottom left, top right, bottom right. Eight fp32 accumulators follow the same
// order.
#pragma once

#include <concepts>
#include <cstdint>

#include "msgla/backend/cuda/arch/thread_group.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <Number T>
struct Fragment {
  Pair<T> pair[4];

  __device__ __forceinline__ static Fragment pack(const float* acc, float scale = 1) {
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      fragment.pair[i] = pack_pair<T>(acc[2 * i] * scale, acc[2 * i + 1] * scale);
    }
    return fragment;
  }
};

__device__ __forceinline__ int get_lane_row() { return Warp::rank() / 4; }
__device__ __forceinline__ int get_lane_pair() { return Warp::rank() % 4; }

__device__ __forceinline__ std::uint32_t get_shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

#define MSGLA_MMA(shape, type, acc, a, b0, b1)                     \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type      \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])     \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/// Splits each operand into a TF32 number and a remainder, and drops only remainder * remainder.
__device__ __forceinline__ void mma_tf32x3(float* acc, const float (&values)[6]) {
  std::uint32_t high[6];
  std::uint32_t low[6];
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(high[i]) : "f"(values[i]));
    low[i] = __float_as_uint(values[i] - __uint_as_float(high[i]));
  }
  float partial[4] = {};  // tensor cores truncate as they add, so long sums stay outside
  MSGLA_MMA("m16n8k8", "tf32", partial, low, high[4], high[5]);
  MSGLA_MMA("m16n8k8", "tf32", partial, high, low[4], low[5]);
  MSGLA_MMA("m16n8k8", "tf32", partial, high, high[4], high[5]);
#pragma unroll
  for (int i = 0; i < 4; ++i) acc[i] += partial[i];
}

/// acc[16 x 8] += a[16 x 16] b^T, where b's 8 rows come as a left and a right matrix.
template <Number T>
__device__ __forceinline__ void mma(float* acc, const Fragment<T>& a, Pair<T> left, Pair<T> right) {
  const auto& p = a.pair;
  if constexpr (std::same_as<T, float>) {
    mma_tf32x3(acc, {p[0].x, p[1].x, p[2].x, p[3].x, left.x, right.x});
    mma_tf32x3(acc, {p[0].y, p[1].y, p[2].y, p[3].y, left.y, right.y});
  } else if constexpr (std::same_as<T, __half>) {
    MSGLA_MMA("m16n8k16", "f16", acc, p, left, right);
  } else {
    MSGLA_MMA("m16n8k16", "bf16", acc, p, left, right);
  }
}
#undef MSGLA_MMA

/// acc[16 x 16] += a b^T
template <Number T>
__device__ __forceinline__ void mma(float* acc, const Fragment<T>& a, const Fragment<T>& b) {
  mma(acc, a, b.pair[0], b.pair[2]);
  mma(acc + 4, a, b.pair[1], b.pair[3]);
}

/// Returns this lane's pair of the transpose of an 8 x 8 matrix.
template <Number T>
__device__ __forceinline__ Pair<T> transpose_8x8(Pair<T> pair) {
  if constexpr (std::same_as<T, float>) {
    const auto load_from_row = [&](int row) {
      const float x = __shfl_sync(full_warp_mask, pair.x, 4 * row + get_lane_row() / 2);
      const float y = __shfl_sync(full_warp_mask, pair.y, 4 * row + get_lane_row() / 2);
      return get_lane_row() % 2 == 0 ? x : y;
    };
    return {load_from_row(2 * get_lane_pair()), load_from_row(2 * get_lane_pair() + 1)};
  } else {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
  }
}

/// Requires sm_90. Lane 8 i + r gives the address of row r of matrix i.
template <Number T>
__device__ __forceinline__ void stmatrix(T* row, const Fragment<T>& fragment) {
  const auto& p = fragment.pair;
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0,%1,%2,%3};" ::"r"(p[0]),
               "r"(p[1]), "r"(p[2]), "r"(p[3]), "r"(get_shared_address(row))
               : "memory");
}

/// The four 8 x 8 matrices of a fragment in shared memory. Strides are in values.
template <Number T>
struct SharedFragment {
  T* data;
  int vertical_stride;    // from the top matrices to the bottom ones
  int horizontal_stride;  // from the left matrices to the right ones
  int row_stride;         // between the rows of a matrix

  template <bool Transposed>
  __device__ __forceinline__ Fragment<T> load() const {
    Fragment<T> fragment;
    auto& p = fragment.pair;
    if constexpr (std::same_as<T, float>) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        p[i] = {*get_element<Transposed>(i, 0), *get_element<Transposed>(i, 1)};
      }
    } else if constexpr (Transposed) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(p[0]), "=r"(p[1]), "=r"(p[2]), "=r"(p[3])
                   : "r"(get_lane_address())
                   : "memory");
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(p[0]), "=r"(p[1]), "=r"(p[2]), "=r"(p[3])
                   : "r"(get_lane_address())
                   : "memory");
    }
    return fragment;
  }

  __device__ __forceinline__ void store_transposed(const Fragment<T>& fragment) const {
    const auto& p = fragment.pair;
#if __CUDA_ARCH__ >= 900
    if constexpr (!std::same_as<T, float>) {
      asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%0,%1,%2,%3};"
                   :
                   : "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3]), "r"(get_lane_address())
                   : "memory");
    } else
#endif
    {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 values = unpack_pair<T>(p[i]);
        *get_element<true>(i, 0) = static_cast<T>(values.x);
        *get_element<true>(i, 1) = static_cast<T>(values.y);
      }
    }
  }

 private:
  __device__ __forceinline__ T* get_matrix(int index) const {
    return data + index % 2 * vertical_stride + index / 2 * horizontal_stride;
  }

  __device__ __forceinline__ std::uint32_t get_lane_address() const {
    return get_shared_address(get_matrix(Warp::rank() / 8) + Warp::rank() % 8 * row_stride);
  }

  template <bool Transposed>
  __device__ __forceinline__ T* get_element(int index, int half) const {
    const int column = 2 * get_lane_pair() + half;
    return get_matrix(index) + (Transposed ? column * row_stride + get_lane_row()
                                           : get_lane_row() * row_stride + column);
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
