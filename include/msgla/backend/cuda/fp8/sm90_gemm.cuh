// The sm_90a GEMM of e4m3 operands. Its TMA boxes hold each two adjacent e4m3 values as one 16-bit
// element, so the pipeline and the layouts are those of bf16.
#pragma once

#include "msgla/backend/cuda/fp8/quantize.cuh"
#include "msgla/backend/cuda/gemm/sm90_epilogue.cuh"
#include "msgla/backend/cuda/gemm/sm90_gemm.cuh"
#include "msgla/backend/cuda/gemm/sm90_mainloop.cuh"
#include "msgla/backend/cuda/gemm/sm90_tile_scheduler.cuh"
#include "msgla/ops/gemm.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

using Fp8Pair = __nv_bfloat16;

inline Rows<const Fp8Pair> view_as_pairs(Rows<const E4m3> values) {
  return {reinterpret_cast<const Fp8Pair*>(values.data), values.rows, values.cols / 2};
}

inline Rows<const Fp8Pair> view_as_pairs(Rows<Fp8Pair> values) { return values; }

/// The members of GemmArgs that the main loop and the tile scheduler read, and the scales.
template <class Out>
struct Fp8GemmArgs {
  Rows<const Fp8Pair> x;
  DenseMatrix<Fp8Pair> weight;
  Rows<Out> y;
  Rows<const Segment> segments;
  const float* x_scales;  // [M]
  const float* weight_scale;
  Rows<float> y_scales{};  // for an e4m3 `y`
};

/// `x` has one scale per row, and `weight` one in all.
template <class Out>
Fp8GemmArgs<Out> make_fp8_gemm(Rows<const E4m3> x, const float* x_scales, const Fp8Blocks& weight,
                               Rows<Out> y) {
  const Rows<const Fp8Pair> pairs = view_as_pairs(weight.values);
  return {view_as_pairs(x),
          {pairs.data, static_cast<int>(pairs.rows), static_cast<int>(pairs.cols)},
          y,
          {},
          x_scales,
          weight.scales.data};
}

/// Multiplies the accumulators by the operands' scales before it applies `E`.
template <class Config, Epilogue E>
class Sm90ScalingEpilogue : public Sm90Epilogue<Config, E> {
  using Base = Sm90Epilogue<Config, E>;

 public:
  using Base::Base;

  struct Params : Base::Params {
    const float* x_scales;
    const float* weight_scale;
    Rows<float> y_scales;
  };

  struct TileOperands : Base::TileOperands {
    float x_scales[2];  // of a thread's two rows
    float weight_scale;
  };

  template <class Out>
  static Params make_params(const Fp8GemmArgs<Out>& gemm, const E& epilogue) {
    return {Base::make_params(view_as_pairs(gemm.y), gemm.y.cols, epilogue), gemm.x_scales,
            gemm.weight_scale, gemm.y_scales};
  }

  [[nodiscard]] __device__ __forceinline__ TileOperands load_operands(const Params& params,
                                                                      TileCoord tile) const {
    return {Base::load_operands(params, tile),
            {params.x_scales[this->get_operand_row(params, tile, 0)],
             params.x_scales[this->get_operand_row(params, tile, 1)]},
            *params.weight_scale};
  }

  __device__ __forceinline__ void store_tile(const Params& params, TileCoord tile,
                                             const TileOperands& operands, float (&acc)[128]) {
    apply_scales(operands, acc);
    Base::store_tile(params, tile, operands, acc);
  }

 protected:
  __device__ __forceinline__ static void apply_scales(const TileOperands& operands,
                                                      float (&acc)[128]) {
#pragma unroll
    for (int i = 0; i < 128; ++i) acc[i] *= operands.x_scales[i % 4 / 2] * operands.weight_scale;
  }
};

/// The same, and it quantizes each row of the tile as one block.
template <class Config, Epilogue E>
class Sm90QuantizingEpilogue : public Sm90ScalingEpilogue<Config, E> {
  using Base = Sm90ScalingEpilogue<Config, E>;
  static_assert(Config::outputs_per_tile == fp8_block_size && E::pair_offset > 0);

 public:
  using Base::Base;

  __device__ __forceinline__ void store_tile(const Base::Params& params, TileCoord tile,
                                             const Base::TileOperands& operands,
                                             float (&acc)[128]) {
    Base::apply_scales(operands, acc);
    this->apply(params, tile, operands, acc);
    auto& box = this->acquire_box();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      FloatVector<32> outputs;
#pragma unroll
      for (int i = 0; i < 32; ++i) outputs.value[i] = acc[i / 2 * 4 + 2 * half + i % 2];
      const float scale = compute_fp8_scale(all_reduce_magnitude<4>(find_max_magnitude(outputs)));
      const int box_row = 8 * half + get_lane_row();
      outputs = outputs * fast_reciprocal(scale);
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        FloatVector<2> pair;
        pair.value[0] = outputs.value[2 * i];
        pair.value[1] = outputs.value[2 * i + 1];
        store_fp8(box.at(box_row, 4 * i + get_lane_pair()), pair);
      }
      const int row = this->get_first_row(tile) + box_row;
      if (get_lane_pair() == 0 && row < params.row_count) {
        params.y_scales[tile.column / fp8_block_size][row] = scale;
      }
    }
    params.y.store(box.values, this->get_first_row(tile), tile.column / 2);
  }
};

template <template <class, Epilogue> class TileEpilogue, Epilogue E,
          class Config = Sm90TileConfig<Fp8Pair, 128, 256, 4, E::pair_offset, true>>
using Sm90Fp8Gemm =
    Sm90Gemm<Config, Sm90Mainloop<Config>, TileEpilogue<Config, E>, Sm90TileScheduler<Config>>;

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
