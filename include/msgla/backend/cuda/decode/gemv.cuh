// A small-M GEMM of one row. Its weights are staged in registers, so little is left to do once the
// row arrives, and their shared memory is free for the next GEMV's.
#pragma once

#include "msgla/backend/cuda/decode/exchange_buffer.cuh"
#include "msgla/backend/cuda/gemm/skinny_partition.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

using GemvPartialSums = float[skinny_warp_count][16 * max_skinny_tiles];

/// At this K, one tile of weights fills 96 registers of each thread.
template <Number T>
inline constexpr int max_gemv_k = 24 / sizeof(T) * skinny_k_step;

/// `SkinnyParams` is a SkinnyGemmParams whose K are at most `MaxK`.
template <class SkinnyParams, int MaxK>
class Gemv : public SkinnyPartition<SkinnyParams> {
  using Partition = SkinnyPartition<SkinnyParams>;
  using T = SkinnyParams::T;
  using typename Partition::Vector;
  static constexpr int step_count = ceil_div(MaxK, skinny_k_step);
  static constexpr int max_tile_count =
      min(max_gemv_k<T> / skinny_k_step / step_count, max_skinny_tiles);
  static constexpr int octet_count = 2 * max_tile_count;

 public:
  using Params = SkinnyParams;
  using Partition::Partition;

  static bool can_implement(const LaunchContext& context, const Params& params) {
    return params.can_implement(context) && params.tile_count <= max_tile_count;
  }

  struct WeightFragments {
    Vector values[octet_count][step_count];
  };

  [[nodiscard]] __device__ __forceinline__ WeightFragments load_fragments() const {
    WeightFragments weights{};
#pragma unroll
    for (int octet = 0; octet < octet_count; ++octet) {
      if (octet >= 2 * this->params_.tile_count) break;
#pragma unroll
      for (int i = 0; i < step_count; ++i) {
        weights.values[octet][i] =
            this->load_weights(octet, this->get_lane_k() + i * skinny_k_step);
      }
    }
    return weights;
  }

  /// Publishes y = epilogue(x W^T). `epilogue` gives the operands, from shared memory.
  ///
  /// A lane's vector of weights is a whole MMA fragment, so rows 8 to 15 of the MMA continue rows 0
  /// to 7 along K. Column 0 holds the inputs for the former, and column 1 those for the latter.
  __device__ __forceinline__ void multiply(const WeightFragments& weights, const T* x, T* y,
                                           const auto& epilogue,
                                           GemvPartialSums& partial_sums) const {
    const int output = threadIdx.x;
    const bool has_output = output < this->get_output_count();
    decltype(epilogue.load(ColumnAccessor<1>{}, 0)) operands{};
    if (has_output) operands = epilogue.load(ColumnAccessor<1>{this->first_output_ + output}, 0);
    Pair<T> inputs[step_count][2] = {};
#pragma unroll
    for (int i = 0; i < step_count; ++i) {
      const int k = this->get_lane_k() + i * skinny_k_step;
      if (k >= this->get_args().weight.cols) continue;
      const auto* pairs = reinterpret_cast<const Pair<T>*>(x + k) + get_lane_row() % 2;
      inputs[i][0] = pairs[0];
      inputs[i][1] = pairs[2];
    }
    float acc[octet_count][4] = {};
#pragma unroll
    for (int i = 0; i < step_count * octet_count; ++i) {
      const int octet = i % octet_count;
      const int step = i / octet_count;
      mma<T>(acc[octet], bit_cast<Fragment<T>>(weights.values[octet][step]), inputs[step][0],
             inputs[step][1]);
    }
#pragma unroll
    for (int octet = 0; octet < octet_count; ++octet) {
      if (get_lane_pair() != 0) continue;
      partial_sums[this->get_warp_index()][8 * octet + get_lane_row()] =
          acc[octet][0] + acc[octet][3];
    }
    ThreadGroup<skinny_thread_count>::sync();
    if (!has_output) return;
    publish(y + this->first_output_ + output,
            this->template compute_output<16 * max_skinny_tiles>(output, partial_sums[0], operands)
                .value[0]);
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
