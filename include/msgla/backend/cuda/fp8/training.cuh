// The CudaFp8 backend for training.
#pragma once

#include "msgla/backend/cuda/fp8/backend.cuh"
#include "msgla/backend/cuda/fp8/tiles.cuh"
#include "msgla/backend/cuda/training.cuh"

namespace msgla::inline MSGLA_ABI::detail {
namespace gpu {

/// The two passes of Fp8Matrix::pack on the device: the first raises scales[0] from 0 to the scale.
template <bool FindsScale>
struct PackFp8Weights {
  static constexpr int width = fp8_block_size;

  Rows<const float> values;
  Fp8Blocks blocks;

  [[nodiscard]] int get_item_count() const { return static_cast<int>(values.rows); }

  __device__ void operator()(Warp /*group*/, int row) const {
    float* scales = blocks.scales.data;
    const float scale = FindsScale ? 1 : scales[0];
    float max_magnitude = 0;
    for (int column = 4 * Warp::rank(); column < values.cols; column += fp8_block_size) {
      FloatVector<4> vector = ColumnAccessor<4>{column}.load(values[row]);
      if constexpr (FindsScale) {
        max_magnitude = fmaxf(max_magnitude, find_max_magnitude(vector));
      } else {
        for (float& value : vector.value) value /= scale;
        store_fp8(blocks.values[row] + column, vector);
      }
    }
    if constexpr (FindsScale) {  // positive floats are ordered as their bits are
      const float row_scale = compute_fp8_scale(all_reduce_magnitude<warp_size>(max_magnitude));
      if (Warp::rank() == 0) atomicMax(reinterpret_cast<int*>(scales), __float_as_int(row_scale));
    } else if (row == 0) {
      for (int i = 1 + Warp::rank(); i < blocks.scales.rows * blocks.scales.cols; i += warp_size)
        scales[i] = scale;
    }
  }
};

}  // namespace gpu

template <>
class Training<CudaFp8> : public gpu::CudaTraining<CudaFp8> {
 public:
  using CudaTraining::CudaTraining;

  /// Fp8Matrix::pack, in device memory.
  void pack_fp8(Rows<const float> values, Scalar* packed) const {
    pack(values, packed);
    const Fp8Blocks blocks = Fp8Matrix::locate_blocks(packed, values.rows, values.cols);
    zero(blocks.scales.data, sizeof(float));
    run(gpu::PackFp8Weights<true>{values, blocks});
    run(gpu::PackFp8Weights<false>{values, blocks});
  }

  /// Converts x to Fp8Blocks of its transpose, or to Fp8Rows of itself and of its transpose.
  void quantize(Rows<const Scalar> x, const gpu::TileDestination& destination) const {
    gpu::launch_quantize_tiles(context_, gpu::MatrixSource{x}, x.rows, x.cols, {destination});
  }

  /// From SwiGLU's inputs and the gradient of its output, to the gradient of gate | up, and to that
  /// output.
  void quantize_swiglu_gradients(Rows<const Scalar> gate, Rows<const Scalar> up,
                                 Rows<const Scalar> d_out, const Fp8Rows& d_gate_up,
                                 const Fp8Rows& d_gate_up_transposed,
                                 const Fp8Blocks& out_transposed) const {
    gpu::launch_quantize_tiles(context_, gpu::SwigluGradientSource{gate, up, d_out}, gate.rows,
                               gate.cols,
                               {{{d_gate_up, d_gate_up_transposed},
                                 {d_gate_up, d_gate_up_transposed, gate.cols},
                                 {out_transposed}}});
  }

  /// dW += dy^T x
  void accumulate_weight_gradient_fp8(const Fp8Rows& dy_transposed, const Fp8Blocks& x_transposed,
                                      Rows<float> d_weight, LaunchPolicy policy) {
    const auto [cublas, selected_stream] = select_stream(policy);
    multiply<float>(cublas, selected_stream, dy_transposed, x_transposed, d_weight, d_weight);
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
