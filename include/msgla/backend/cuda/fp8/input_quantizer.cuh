// One pass over the inputs of a layer's projections. It converts them to e4m3 with a scale per row,
// and computes the gate's latent from their 16-bit values.
#pragma once

#include "msgla/backend/cuda/arch/mma.cuh"
#include "msgla/backend/cuda/fp8/quantize.cuh"
#include "msgla/backend/cuda/runtime/launch.cuh"
#include "msgla/core/spec.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// A CTA takes 16 rows, and each warp 128 of their `D` columns.
template <int D, int N>
struct InputQuantizer {
  using T = __nv_bfloat16;
  static constexpr int rows_per_cta = 16;
  static constexpr int warp_count = D / fp8_block_size;
  static constexpr int thread_count = warp_count * warp_size;
  static_assert(gate_rank == 16);

  struct Branch {
    Rows<const T> x;          // [rows, D]
    Rows<const T> gate_down;  // [gate_rank, D]
    Rows<T> latent;           // [rows, gate_rank]
    Rows<E4m3> values;        // [rows, D]
    float* scales;            // [rows]

    [[nodiscard]] MSGLA_HOST_DEVICE int get_cta_count() const {
      return static_cast<int>(ceil_div(x.rows, rows_per_cta));
    }
  };

  PerBranch<Branch, N> branch;

  __device__ __forceinline__ void run() const {
    __shared__ float partial_latents[warp_count][8][warp_size];
    __shared__ float max_magnitudes[warp_count][rows_per_cta];
    int b = 0;
    int index = blockIdx.x;
    while (b + 1 < N && index >= branch[b].get_cta_count()) index -= branch[b++].get_cta_count();
    const Branch& args = branch[b];
    const int row = index * rows_per_cta + get_lane_row();  // and the one 8 further down
    const Tile x = load_tile(args.x, row);

    float latent[8] = {};
    multiply(latent, x, load_tile(args.gate_down, get_lane_row()));
#pragma unroll
    for (int i = 0; i < 8; ++i) partial_latents[Warp::get_index()][i][Warp::rank()] = latent[i];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      max_magnitudes[Warp::get_index()][get_lane_row() + 8 * half] =
          all_reduce_magnitude<4>(fmaxf(find_max_magnitude(x.vectors[half][0].unpack()),
                                        find_max_magnitude(x.vectors[half][1].unpack())));
    }
    __syncthreads();

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (row + 8 * half >= args.x.rows) break;
      float max_magnitude = 0;
      for (const auto& rows : max_magnitudes) {
        max_magnitude = fmaxf(max_magnitude, rows[get_lane_row() + 8 * half]);
      }
      const float scale = compute_fp8_scale(max_magnitude);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        store_fp8(args.values[row + 8 * half] + get_column(i),
                  x.vectors[half][i].unpack() * fast_reciprocal(scale));
      }
      if (get_column(0) == 0) args.scales[row + 8 * half] = scale;
    }
    // Each pair of accumulators is in one 8 x 8 matrix.
    for (int matrix = Warp::get_index(); matrix < 4; matrix += warp_count) {
      FloatVector<2> sums = 0.0F;
      for (const auto& partial : partial_latents) {
        for (int i = 0; i < 2; ++i) sums.value[i] += partial[2 * matrix + i][Warp::rank()];
      }
      if (row + matrix % 2 * 8 >= args.x.rows) continue;
      ColumnAccessor<2>{matrix / 2 * 8 + 2 * get_lane_pair()}.store(
          args.latent[row + matrix % 2 * 8], sums);
    }
  }

 private:
  /// A lane's part of 16 x 128 values: two vectors in each of two rows.
  struct Tile {
    Packed<T, 16> vectors[2][2];
  };

  __device__ static int get_column(int vector) {
    return Warp::get_index() * fp8_block_size + 64 * vector + 16 * get_lane_pair();
  }

  /// Rows past the end repeat the last one.
  __device__ __forceinline__ static Tile load_tile(Rows<const T> matrix, int row) {
    Tile tile;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const T* source = matrix[min<Index>(row + i / 2 * 8, matrix.rows - 1)];
      tile.vectors[i / 2][i % 2] = Packed<T, 16>::load(source + get_column(i % 2));
    }
    return tile;
  }

  /// acc[16 x 16] += a b^T. An MMA may reduce over its columns in any order.
  __device__ __forceinline__ static void multiply(float* acc, const Tile& a, const Tile& b) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const auto get_fragment = [i](const Tile& tile) {
        const auto* top = tile.vectors[0][i / 4].pair + i % 4 * 2;
        const auto* bottom = tile.vectors[1][i / 4].pair + i % 4 * 2;
        return Fragment<T>{{top[0], bottom[0], top[1], bottom[1]}};
      };
      mma(acc, get_fragment(a), get_fragment(b));
    }
  }
};

template <class Quantizer>
__global__ void __launch_bounds__(Quantizer::thread_count, max(768 / Quantizer::thread_count, 1))
    quantize_inputs_kernel(const __grid_constant__ Quantizer quantizer) {
  sync_and_launch_dependents();
  quantizer.run();
}

template <int D, int N>
void launch_input_quantizer(const LaunchContext& context, const InputQuantizer<D, N>& quantizer) {
  int cta_count = 0;
  for (const auto& branch : quantizer.branch) cta_count += branch.get_cta_count();
  if (cta_count == 0) return;
  launch<quantize_inputs_kernel<InputQuantizer<D, N>>>(
      context, {dim3(cta_count), InputQuantizer<D, N>::thread_count}, quantizer);
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
