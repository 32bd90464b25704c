// A thread's short vectors: in memory as bf16, fp16 or fp32, and in arithmetic as fp32.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <concepts>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <type_traits>

#include "msgla/core/integer.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <class T>
concept Number =
    std::same_as<T, __nv_bfloat16> || std::same_as<T, __half> || std::same_as<T, float>;

/// Two adjacent values: the unit of a tensor core's operands.
template <Number T>
using Pair = std::conditional_t<std::same_as<T, float>, float2, std::uint32_t>;

template <class To, class From>
__device__ __forceinline__ To bit_cast(From source) {
  To destination;
  // NOLINTNEXTLINE(bugprone-undefined-memory-manipulation): CUDA's pairs are only bits
  memcpy(&destination, &source, sizeof destination);
  return destination;
}

template <Number T>
__device__ __forceinline__ Pair<T> pack_pair(float first, float second) {
  if constexpr (std::same_as<T, float>) {
    return {first, second};
  } else if constexpr (std::same_as<T, __half>) {
    return bit_cast<std::uint32_t>(__floats2half2_rn(first, second));
  } else {
    return bit_cast<std::uint32_t>(__floats2bfloat162_rn(first, second));
  }
}

template <Number T>
__device__ __forceinline__ float2 unpack_pair(Pair<T> pair) {
  if constexpr (std::same_as<T, float>) {
    return pair;
  } else if constexpr (std::same_as<T, __half>) {
    return __half22float2(bit_cast<__half2>(pair));
  } else {
    return {__uint_as_float(pair << 16U), __uint_as_float(pair & 0xFFFF0000U)};
  }
}

// The special function unit's instructions, accurate to about 2 ulp, with denormals flushed.
#define MSGLA_APPROXIMATE(name, instruction)              \
  __device__ __forceinline__ float name(float x) {        \
    asm(instruction ".approx.ftz.f32 %0, %0;" : "+f"(x)); \
    return x;                                             \
  }
MSGLA_APPROXIMATE(fast_exp2, "ex2")
MSGLA_APPROXIMATE(fast_log2, "lg2")
MSGLA_APPROXIMATE(fast_sqrt, "sqrt")
MSGLA_APPROXIMATE(fast_reciprocal, "rcp")
#undef MSGLA_APPROXIMATE

// Unlike fminf and fmaxf, these propagate NaN.

__device__ __forceinline__ float min_with_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

__device__ __forceinline__ float max_with_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

template <int N>
struct FloatVector {
  float value[N];

  FloatVector() = default;

  __device__ __forceinline__ FloatVector(float scalar) {
#pragma unroll
    for (float& element : value) element = scalar;
  }

  template <class F, class... Inputs>
  __device__ __forceinline__ static FloatVector map(F f, const Inputs&... inputs) {
    FloatVector result;
#pragma unroll
    for (int i = 0; i < N; ++i) result.value[i] = f(inputs.value[i]...);
    return result;
  }

#define MSGLA_ELEMENTWISE(name, expression)                                          \
  __device__ __forceinline__ friend FloatVector name(FloatVector x, FloatVector y) { \
    return map([](float a, float b) { return expression; }, x, y);                   \
  }
  MSGLA_ELEMENTWISE(operator+, a + b)
  MSGLA_ELEMENTWISE(operator-, a - b)
  MSGLA_ELEMENTWISE(operator*, (a * b))
  MSGLA_ELEMENTWISE(operator/, (a * fast_reciprocal(b)))
  MSGLA_ELEMENTWISE(min, min_with_nan(a, b))
  MSGLA_ELEMENTWISE(max, max_with_nan(a, b))
  MSGLA_ELEMENTWISE(step, b >= a ? 1.0F : 0.0F)
#undef MSGLA_ELEMENTWISE

  __device__ __forceinline__ friend FloatVector fma(FloatVector x, FloatVector y, FloatVector z) {
    return map([](float a, float b, float c) { return fmaf(a, b, c); }, x, y, z);
  }

  __device__ __forceinline__ friend FloatVector sqrt(FloatVector x) {
    return map([](float a) { return fast_sqrt(a); }, x);
  }

  __device__ __forceinline__ friend FloatVector exp(FloatVector x) {
    return map([](float a) { return fast_exp2(a * std::numbers::log2e_v<float>); }, x);
  }

  __device__ __forceinline__ friend FloatVector log1p(FloatVector x) {
    return map([](float a) { return fast_log2(1 + a) * std::numbers::ln2_v<float>; }, x);
  }
};

/// `N` values in their memory format, accessed with the widest possible loads and stores.
template <Number T, int N>
struct alignas(min<std::size_t>(N * sizeof(T), 16)) Packed {
  Pair<T> pair[N / 2];

  __device__ __forceinline__ static Packed pack(const FloatVector<N>& values) {
    Packed packed;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      packed.pair[i] = pack_pair<T>(values.value[2 * i], values.value[2 * i + 1]);
    }
    return packed;
  }

  __device__ __forceinline__ FloatVector<N> unpack() const {
    FloatVector<N> values;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      const float2 unpacked = unpack_pair<T>(pair[i]);
      values.value[2 * i] = unpacked.x;
      values.value[2 * i + 1] = unpacked.y;
    }
    return values;
  }

  __device__ __forceinline__ static Packed load(const T* source) {
    return *reinterpret_cast<const Packed*>(source);
  }

  __device__ __forceinline__ void store(T* destination) const {
    *reinterpret_cast<Packed*>(destination) = *this;
  }

  /// The first `count` values, then zeros. `Aligned` requires complete, aligned vectors.
  template <bool Aligned>
  __device__ __forceinline__ static Packed load_partial(const T* source, int count) {
    if constexpr (Aligned) {
      return count > 0 ? load(source) : Packed{};
    } else {
      FloatVector<N> values;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        values.value[i] = i < count ? static_cast<float>(source[i]) : 0.0F;
      }
      return pack(values);
    }
  }

  template <bool Aligned>
  __device__ __forceinline__ void store_partial(T* destination, int count) const {
    if constexpr (Aligned) {
      if (count > 0) store(destination);
    } else {
      const FloatVector<N> values = unpack();
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < count) destination[i] = static_cast<T>(values.value[i]);
      }
    }
  }
};

/// Accesses `Count` vectors of `N` columns, `Stride` apart, of any row. All loads are issued
/// together.
template <int N, int Count = 1, int Stride = 0>
struct ColumnAccessor {
  using V = FloatVector<N * Count>;
  int column;

  template <class T>
  __device__ __forceinline__ V load(const T* row) const {
    FloatVector<N> vectors[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if constexpr (N == 1) {
        vectors[i] = static_cast<float>(row[column + i * Stride]);
      } else {
        vectors[i] = Packed<T, N>::load(row + column + i * Stride).unpack();
      }
    }
    V values;
#pragma unroll
    for (int i = 0; i < N * Count; ++i) values.value[i] = vectors[i / N].value[i % N];
    return values;
  }

  template <class T>
  __device__ __forceinline__ void store(T* row, const V& values) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      FloatVector<N> vector;
#pragma unroll
      for (int j = 0; j < N; ++j) vector.value[j] = values.value[i * N + j];
      if constexpr (N == 1) {
        row[column + i * Stride] = static_cast<T>(vector.value[0]);
      } else {
        Packed<T, N>::pack(vector).store(row + column + i * Stride);
      }
    }
  }

  __device__ __forceinline__ static V zero() { return 0.0F; }
};

/// Rows whose width is a multiple of this are accessed in aligned vectors.
inline constexpr int vector_width = 8;

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
