// How small-M GEMMs are partitioned: each CTA copies some weight rows into shared memory, and its
// warps split K.
#pragma once

#include <cstddef>

#include "msgla/backend/cuda/arch/pipeline.cuh"
#include "msgla/backend/cuda/gemm/activity.cuh"
#include "msgla/backend/cuda/runtime/launch.cuh"
#include "msgla/ops/gemm.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

inline constexpr int skinny_warp_count = 8;
inline constexpr int skinny_thread_count = skinny_warp_count * warp_size;
inline constexpr int skinny_k_step = 32 * skinny_warp_count;  // inputs that the warps take at once
inline constexpr int max_skinny_rows = 32;
inline constexpr int max_skinny_tiles = 3;  // of 16 weight rows, in one CTA

/// A CTA's weight rows form two halves, whose rows alternate in a tile. With a pair_offset, they
/// are the two rows of each pair. This many values between them put neighbours in different banks.
inline constexpr int skinny_half_padding = 32;

template <class Args, int N, Epilogue E>
struct SkinnyGemmParams {
  using T = Args::Input;
  static constexpr int gemm_count = N;
  static constexpr int pair_offset = E::pair_offset;

  GemmGroup<Args, N> gemms;
  E epilogue;
  int row_count = 0;   // the largest M
  int tile_bytes = 0;  // of 16 weight rows, at the largest K
  int tile_count = 1;  // per CTA

  SkinnyGemmParams(const LaunchContext& context, const GemmGroup<Args, N>& group,
                   const E& output_op)
      : gemms(group), epilogue(output_op) {
    for (const Args& gemm : gemms) {
      row_count = max(row_count, static_cast<int>(gemm.x.rows));
      tile_bytes = max(tile_bytes, 16 * gemm.weight.cols * int{sizeof(T)});
    }
    // One CTA per SM reads x least often. Half the shared memory is left for the next kernel.
    const int tile_capacity = max(context.shared_bytes / 2 / tile_bytes, 1);
    tile_count =
        min(ceil_div(get_cta_count(), context.sm_count), min(tile_capacity, max_skinny_tiles));
  }

  [[nodiscard]] bool can_implement(const LaunchContext& context) const {
    for (const Args& gemm : gemms) {
      if (gemm.weight.cols % vector_width != 0) return false;
    }
    return row_count > 0 && row_count <= max_skinny_rows && !saves_accumulators(epilogue) &&
           tile_bytes + 2 * static_shared_bytes <= context.shared_bytes;
  }

  [[nodiscard]] MSGLA_HOST_DEVICE int get_rows_per_half() const { return 8 * tile_count; }

  [[nodiscard]] MSGLA_HOST_DEVICE int get_outputs_per_cta() const {
    return get_rows_per_half() * (pair_offset > 0 ? 1 : 2);
  }

  [[nodiscard]] MSGLA_HOST_DEVICE int get_cta_count(const Args& gemm) const {
    return gemm.x.rows > 0 ? ceil_div(static_cast<int>(gemm.y.cols), get_outputs_per_cta()) : 0;
  }

  [[nodiscard]] int get_cta_count() const {
    int count = 0;
    for (const Args& gemm : gemms) count += get_cta_count(gemm);
    return count;
  }

  /// Shared memory for a CTA's weights.
  [[nodiscard]] int get_weight_bytes() const {
    return tile_count * tile_bytes + skinny_half_padding * sizeof(float);
  }
};

/// One CTA's output columns of one GEMM.
template <class Params>
class SkinnyPartition {
 public:
  using T = Params::T;

  __device__ SkinnyPartition(const Params& params, T* shared_weights, int cta_index)
      : params_(params), shared_weights_(shared_weights) {
    while (gemm_index_ + 1 < Params::gemm_count && cta_index >= params.get_cta_count(get_args())) {
      cta_index -= params.get_cta_count(get_args());
      ++gemm_index_;
    }
    first_output_ = cta_index * params.get_outputs_per_cta();
    is_active_ =
        cta_index < params.get_cta_count(get_args()) && is_gemm_active(get_args().segments);
  }

  [[nodiscard]] __device__ int get_gemm_index() const { return gemm_index_; }
  [[nodiscard]] __device__ const auto& get_args() const { return params_.gemms[gemm_index_]; }
  [[nodiscard]] __device__ bool is_active() const { return is_active_; }

  /// Calls copy(shared, global, bytes) for each half, with `byte_offset` added to the weights.
  __device__ __forceinline__ void copy_weights(Index byte_offset, auto copy) const {
    const auto& weight = get_args().weight;
    const int rows_per_half = params_.get_rows_per_half();
    for (int half = 0; half < 2; ++half) {
      const int row =
          first_output_ + half * (Params::pair_offset > 0 ? Params::pair_offset : rows_per_half);
      const int row_count = min(weight.rows - row, rows_per_half);
      if (row_count <= 0) break;
      copy(reinterpret_cast<std::byte*>(get_half(half)),
           reinterpret_cast<const std::byte*>(weight.data + Index{row} * weight.cols) + byte_offset,
           row_count * weight.cols * int{sizeof(T)});
    }
  }

 protected:
  using Vector = Packed<T, 8>;

  __device__ static int get_warp_index() { return threadIdx.x / warp_size; }

  /// A lane takes 8 adjacent inputs of both operands, as a dot product may sum them in any order.
  __device__ static int get_lane_k() { return 32 * get_warp_index() + 8 * get_lane_pair(); }

  /// This lane's part of the eight weight rows of `octet`. A `k` past the end repeats the last.
  [[nodiscard]] __device__ __forceinline__ Vector load_weights(int octet, int k) const {
    const int k_count = get_args().weight.cols;
    return Vector::load(get_half(get_lane_row() % 2) + (4 * octet + get_lane_row() / 2) * k_count +
                        min(k, k_count - 8));
  }

  [[nodiscard]] __device__ int get_output_count() const {
    return min<int>(params_.get_outputs_per_cta(), get_args().y.cols - first_output_);
  }

  /// Adds the warps' partial sums, which are `WarpStride` apart, in a fixed order, and applies the
  /// epilogue. `output` counts from this CTA's first.
  template <int WarpStride>
  [[nodiscard]] __device__ __forceinline__ FloatVector<1> compute_output(
      int output, const float* partial_sums, const auto& operands) const {
    const bool in_second_half = Params::pair_offset == 0 && output >= params_.get_rows_per_half();
    const ColumnAccessor<2> columns{
        2 * (in_second_half ? output - params_.get_rows_per_half() : output)};
    FloatVector<2> acc = 0.0F;  // of both halves
#pragma unroll
    for (int warp = 0; warp < skinny_warp_count; ++warp) {
      acc = acc + columns.load(partial_sums + warp * WarpStride);
    }
    return apply_epilogue(params_.epilogue, operands,
                          FloatVector<1>(in_second_half ? acc.value[1] : acc.value[0]),
                          FloatVector<1>(acc.value[1]));
  }

  const Params& params_;
  T* shared_weights_;
  int first_output_;

 private:
  [[nodiscard]] __device__ T* get_half(int half) const {
    return shared_weights_ +
           half * (params_.get_rows_per_half() * get_args().weight.cols + skinny_half_padding);
  }

  int gemm_index_ = 0;
  bool is_active_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
