// Quantizes matrices for a backward pass, one tile of 128 x 128 per CTA. Hopper's fp8 MMAs take
// only K-major operands, so a gradient is needed both as rows and transposed.
#pragma once

#include <cuda/std/array>

#include "msgla/backend/cuda/arch/pipeline.cuh"
#include "msgla/backend/cuda/fp8/quantize.cuh"
#include "msgla/backend/cuda/runtime/dependent_launch.cuh"
#include "msgla/backend/cuda/runtime/launch.cuh"
#include "msgla/ops/backward/swiglu.hpp"
#include "msgla/ops/gemm.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// Where one [M, N] matrix goes: its columns start at `first_column` of both destinations.
struct TileDestination {
  Fp8Rows rows;           // [M, N], or null
  Rows<E4m3> transposed;  // [N, M], with zeros up to a whole block, and one scale per tile
  Rows<float> transposed_scales;
  bool is_right_operand;  // if not, that scale is repeated for each row
  int first_column = 0;

  TileDestination(const Fp8Blocks& transposed_blocks)
      : transposed(transposed_blocks.values),
        transposed_scales(transposed_blocks.scales),
        is_right_operand(true) {}

  TileDestination(const Fp8Rows& destination_rows, const Fp8Rows& transposed_rows, Index column = 0)
      : rows(destination_rows),
        transposed(transposed_rows.values),
        transposed_scales(transposed_rows.scales),
        is_right_operand(false),
        first_column(static_cast<int>(column)) {}
};

using TileVector = FloatVector<vector_width>;

/// A source of tiles has `load(columns, row)`, and `compute` from that to one vector per output.
struct MatrixSource {
  static constexpr int output_count = 1;

  Rows<const __nv_bfloat16> x;

  [[nodiscard]] __device__ __forceinline__ TileVector load(ColumnAccessor<vector_width> columns,
                                                           int row) const {
    return columns.load(x[row]);
  }

  __device__ __forceinline__ static ::cuda::std::array<TileVector, 1> compute(
      const TileVector& values) {
    return {{values}};
  }
};

/// The gradients of gate and up, and SwiGLU's output again.
struct SwigluGradientSource {
  static constexpr int output_count = 3;

  Rows<const __nv_bfloat16> gate, up, d_out;

  [[nodiscard]] __device__ __forceinline__ ::cuda::std::array<TileVector, 3> load(
      ColumnAccessor<vector_width> columns, int row) const {
    return {{columns.load(gate[row]), columns.load(up[row]), columns.load(d_out[row])}};
  }

  __device__ __forceinline__ static ::cuda::std::array<TileVector, 3> compute(
      const ::cuda::std::array<TileVector, 3>& in) {
    const auto gradients = compute_swiglu_gradients(in[0], in[1], in[2]);
    return {{gradients.gate, gradients.up, SwigluEpilogue<float, 1>{}(NoOperands{}, in[0], in[1])}};
  }
};

template <class Source>
struct TileQuantizer {
  static constexpr int thread_count = 512;
  static constexpr int output_count = Source::output_count;

  /// Row r is stored at r / 4 + r % 4 * 32. With the padding, the lanes of a warp then read four
  /// consecutive rows each, of one column, without bank conflicts.
  struct SharedStorage {
    Pair<__nv_bfloat16> tiles[output_count][fp8_block_size][fp8_block_size / 2 + 1];
    float max_magnitudes[output_count][thread_count / warp_size];
  };

  Source source;
  int row_count;
  ::cuda::std::array<TileDestination, output_count> destinations;

  /// Sixteen lanes take each row.
  __device__ __forceinline__ void store_rows(SharedStorage& shared) const {
    constexpr int rows_per_pass = thread_count / 16;
    constexpr int unroll = output_count > 1 ? 2 : 4;
    const int lane = threadIdx.x % 16;
    const int column = blockIdx.x * fp8_block_size + lane * vector_width;
    const int first_row = blockIdx.y * fp8_block_size;
    float max_magnitudes[output_count] = {};
#pragma unroll 1
    for (int first = threadIdx.x / 16; first < fp8_block_size; first += unroll * rows_per_pass) {
      decltype(source.load({}, 0)) inputs[unroll];
#pragma unroll
      for (int i = 0; i < unroll; ++i) {
        inputs[i] =
            source.load({column}, min(first_row + first + i * rows_per_pass, row_count - 1));
      }
#pragma unroll
      for (int i = 0; i < unroll; ++i) {
        const int tile_row = first + i * rows_per_pass;
        const int row = first_row + tile_row;
        const auto outputs = Source::compute(inputs[i]);
#pragma unroll
        for (int j = 0; j < output_count; ++j) {
          const auto packed = Packed<__nv_bfloat16, vector_width>::pack(outputs[j]);
#pragma unroll
          for (int k = 0; k < vector_width / 2; ++k) {
            shared.tiles[j][tile_row / 4 + tile_row % 4 * warp_size][lane * vector_width / 2 + k] =
                row < row_count ? packed.pair[k] : 0;
          }
          const float max_magnitude = find_max_magnitude(outputs[j]);
          max_magnitudes[j] = fmaxf(max_magnitudes[j], max_magnitude);
          store_row(destinations[j], row, column, outputs[j], max_magnitude);
        }
      }
    }
#pragma unroll
    for (int j = 0; j < output_count; ++j) {
      const float warp_maximum = all_reduce_magnitude<warp_size>(max_magnitudes[j]);
      if (Warp::rank() == 0) shared.max_magnitudes[j][Warp::get_index()] = warp_maximum;
    }
  }

  /// A warp takes two columns at a time.
  __device__ __forceinline__ void store_columns(const SharedStorage& shared) const {
#pragma unroll
    for (int j = 0; j < output_count; ++j) {
      const TileDestination& destination = destinations[j];
      const int first_column = destination.first_column + blockIdx.x * fp8_block_size;
      const float scale = compute_fp8_scale(all_reduce_magnitude<warp_size>(
          shared.max_magnitudes[j][Warp::rank() % (thread_count / warp_size)]));
      if (destination.is_right_operand) {
        if (threadIdx.x == 0)
          destination.transposed_scales[first_column / fp8_block_size][blockIdx.y] = scale;
      } else if (threadIdx.x < fp8_block_size) {
        destination.transposed_scales[blockIdx.y][first_column + threadIdx.x] = scale;
      }
#pragma unroll 2
      for (int pair = Warp::get_index(); pair < fp8_block_size / 2;
           pair += thread_count / warp_size) {
        FloatVector<4> columns[2];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float2 values =
              unpack_pair<__nv_bfloat16>(shared.tiles[j][Warp::rank() + i * warp_size][pair]);
          columns[0].value[i] = values.x;
          columns[1].value[i] = values.y;
        }
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          store_fp8(destination.transposed[first_column + 2 * pair + i] +
                        blockIdx.y * fp8_block_size + 4 * Warp::rank(),
                    columns[i] * fast_reciprocal(scale));
        }
      }
    }
  }

 private:
  __device__ __forceinline__ void store_row(const TileDestination& destination, int row, int column,
                                            const TileVector& values, float max_magnitude) const {
    if (destination.rows.values.data == nullptr) return;
    const float scale = compute_fp8_scale(all_reduce_magnitude<16>(max_magnitude));
    if (row >= row_count) return;
    column += destination.first_column;
    store_fp8(destination.rows.values[row] + column, values * fast_reciprocal(scale));
    if (column % fp8_block_size == 0) destination.rows.scales[column / fp8_block_size][row] = scale;
  }
};

template <class Quantizer>
__global__ void __launch_bounds__(Quantizer::thread_count, 2)
    quantize_tiles_kernel(const __grid_constant__ Quantizer quantizer) {
  auto& shared = *get_dynamic_shared<typename Quantizer::SharedStorage>();
  sync_and_launch_dependents();
  quantizer.store_rows(shared);
  __syncthreads();
  quantizer.store_columns(shared);
}

/// Each output of `source` is [row_count, column_count].
template <class Source>
void launch_quantize_tiles(
    const LaunchContext& context, const Source& source, Index row_count, Index column_count,
    const ::cuda::std::array<TileDestination, Source::output_count>& destinations) {
  using Quantizer = TileQuantizer<Source>;
  const dim3 grid(column_count / fp8_block_size, ceil_div(row_count, fp8_block_size));
  launch<quantize_tiles_kernel<Quantizer>>(
      context, {grid, Quantizer::thread_count, sizeof(typename Quantizer::SharedStorage)},
      Quantizer{source, static_cast<int>(row_count), destinations});
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
