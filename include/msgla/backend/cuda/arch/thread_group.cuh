// The thread group that runs an item of a row-wise op on the GPU: one warp, or several of a CTA.
#pragma once

#include <cfloat>
#include <cmath>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>

#include "msgla/backend/cuda/arch/vector.cuh"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

inline constexpr int warp_size = 32;
inline constexpr unsigned full_warp_mask = 0xFFFFFFFFU;

/// A CTA's first threads form `GroupCount` groups. For groups of one warp it may be left out.
template <int ThreadCount, int GroupCount = 1>
struct ThreadGroup {
  __device__ static int rank() { return static_cast<int>(threadIdx.x) % ThreadCount; }
  __device__ static constexpr int size() { return ThreadCount; }

  /// Within the CTA.
  __device__ static int get_index() { return static_cast<int>(threadIdx.x) / ThreadCount; }

  __device__ static void sync() {
    if constexpr (warp_count == 1) {
      __syncwarp();
    } else {
      asm volatile("bar.sync %0, %1;" ::"r"(GroupCount > 1 ? 1 + get_index() : 1), "n"(ThreadCount)
                   : "memory");
    }
  }

  template <class Value>
  __device__ __forceinline__ static Value all_reduce_sum(Value value) {
    return all_reduce(value, ::cuda::std::plus<>{});
  }

  template <class Value>
  __device__ __forceinline__ static Value all_reduce_max(Value value) {
    return all_reduce(value, ::cuda::maximum<>{});
  }

  /// Returns `total` plus the values up to this thread's, and adds all the values to `total`. A
  /// group of several warps must be its whole CTA.
  template <class Value>
  __device__ static Value inclusive_scan(Value value, Value& total) {
    static_assert(GroupCount == 1);
    Value aggregate{};
    if constexpr (warp_count == 1) {
      typename cub::WarpScan<Value>::TempStorage unused_storage;  // a full warp only shuffles
      cub::WarpScan<Value>(unused_storage).InclusiveSum(value, value, aggregate);
    } else {
      using BlockScan = cub::BlockScan<Value, ThreadCount, cub::BLOCK_SCAN_WARP_SCANS>;
      __shared__ typename BlockScan::TempStorage storage;
      __syncthreads();
      BlockScan(storage).InclusiveSum(value, value, aggregate);
    }
    value += total;
    total += aggregate;
    return value;
  }

  template <int Width, class Visit>
  __device__ __forceinline__ static void for_each_column(ColumnCount<Width> /*count*/,
                                                         Visit visit) {
    constexpr int lanes = Width % vector_width == 0 ? vector_width : 1;
    constexpr int stride = ThreadCount * lanes;
    constexpr int vector_count = Width / stride;  // that every thread has
    constexpr int unroll = 4;
    const int column = rank() * lanes;
    if constexpr (vector_count >= unroll) {
#pragma unroll 1
      for (int i = 0; i + unroll <= vector_count; i += unroll) {
        visit(ColumnAccessor<lanes, unroll, stride>{column + i * stride});
      }
    }
    if constexpr (vector_count % unroll > 0) {
      visit(ColumnAccessor<lanes, vector_count % unroll, stride>{column + vector_count / unroll *
                                                                              unroll * stride});
    }
    if constexpr (Width % stride > 0) {
      if (column < Width % stride) visit(ColumnAccessor<lanes>{column + vector_count * stride});
    }
  }

  template <int Width, class Term>
  __device__ __forceinline__ static float sum_thread_columns(ColumnCount<Width> count, Term term) {
    float partial_sum = 0;
    for_each_column(count, [&](auto columns) {
      for (const float value : term(columns).value) partial_sum += value;
    });
    return partial_sum;
  }

  template <int Width, class Term>
  __device__ __forceinline__ static float sum_columns(ColumnCount<Width> count, Term term) {
    return all_reduce_sum(sum_thread_columns(count, term));
  }

  template <int Width, class Term>
  __device__ __forceinline__ static float max_columns(ColumnCount<Width> count, Term term) {
    float partial_max = -FLT_MAX;
    for_each_column(count, [&](auto columns) {
      for (const float value : term(columns).value) partial_max = fmaxf(partial_max, value);
    });
    return all_reduce_max(partial_max);
  }

 private:
  static constexpr int warp_count = ThreadCount / warp_size;

  /// cub::BlockReduce cannot serve here: it synchronizes the whole CTA, of which a group may be a
  /// part, and gives its result to one thread only.
  template <class Value, class Combine>
  __device__ __forceinline__ static Value all_reduce(Value value, Combine combine) {
    typename cub::WarpReduce<Value>::TempStorage unused_storage;  // a full warp only shuffles
    value = cub::WarpReduce<Value>(unused_storage).Reduce(value, combine);
    if constexpr (warp_count == 1) {
      return __shfl_sync(full_warp_mask, value, 0);
    } else {
      Value* warp_values =
          get_warp_values<Value>() + (GroupCount > 1 ? get_index() * warp_count : 0);
      sync();
      if (rank() % warp_size == 0) warp_values[rank() / warp_size] = value;
      sync();
      value = warp_values[0];
#pragma unroll
      for (int warp = 1; warp < warp_count; ++warp) value = combine(value, warp_values[warp]);
      return value;
    }
  }

  template <class Value>
  __device__ __forceinline__ static Value* get_warp_values() {
    __shared__ Value values[GroupCount * warp_count];
    return values;
  }
};

using Warp = ThreadGroup<warp_size>;

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
