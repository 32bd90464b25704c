// The CUDA backend with fp8 GEMMs.
#pragma once

#include <utility>

#include "msgla/backend/cuda/cuda.cuh"
#include "msgla/backend/cuda/fp8/input_quantizer.cuh"
#include "msgla/backend/cuda/fp8/quantize.cuh"
#include "msgla/backend/cuda/fp8/sm90_gemm.cuh"

namespace msgla::inline MSGLA_ABI {

/// As `Cuda`, but the input projections, the MLP and the head multiply e4m3 operands.
class CudaFp8 : public Cuda {
  using ProjectionGemm =
      detail::gpu::Sm90Fp8Gemm<detail::gpu::Sm90ScalingEpilogue, detail::IdentityEpilogue>;

 public:
  CudaFp8() : CudaFp8(nullptr) {}

  /// Binds to `stream`, and to the current device, which must run sm_90a code.
  explicit CudaFp8(cudaStream_t stream) : Cuda(stream) {
    if (!context_.has_wgmma ||
        std::cmp_greater(sizeof(ProjectionGemm::SharedStorage), context_.shared_bytes)) {
      detail::fail(
          "CudaFp8 needs a Hopper GPU (compute capability 9.0) and a build for sm_90a; use bf16 on "
          "GPU ",
          context_.device);
    }
  }

  // The rest is the Backend concept.

  static constexpr bool has_fp8 = true;
  using Fp8Matrix = detail::gpu::Fp8Matrix;
  using Fp8Blocks = detail::gpu::Fp8Blocks;
  using Fp8Rows = detail::gpu::Fp8Rows;
  template <int D>
  using QuantizeRows = detail::gpu::QuantizeRows<D>;

  /// In inference. Smaller GEMMs are bound by latency, and have bf16 kernels that are tuned for
  /// that.
  static constexpr int min_fp8_row_count = 257;
  static constexpr int max_fp8_group_size = detail::gpu::max_sm90_group_size;

  /// The input projections y = x W^T, with K = `D`. Their last `gate_rank` columns take the bf16
  /// operands. Each scratch has the size of its x.
  template <int D, int N>
  void project_fp8(const detail::GemmGroup<detail::GemmArgs<Fp8Matrix, Scalar>, N>& gemms) const {
    using namespace detail;
    gpu::InputQuantizer<D, N> quantizer{};
    GemmGroup<gpu::Fp8GemmArgs<Scalar>, N> fp8_gemms{};
    for (int b = 0; b < N; ++b) {
      const auto& [x, weight, y, segments, scratch] = gemms[b];
      const Index first_latent = y.cols - gate_rank;
      const Rows<gpu::E4m3> values{reinterpret_cast<gpu::E4m3*>(scratch), x.rows, D};
      auto* scales = reinterpret_cast<float*>(values[x.rows]);
      quantizer.branch[b] = {x,
                             {weight.data + first_latent * D, gate_rank, D},
                             y.columns(first_latent, gate_rank),
                             values,
                             scales};
      fp8_gemms[b] =
          gpu::make_fp8_gemm(values, scales, weight.get_blocks(), y.columns(0, first_latent));
    }
    gpu::launch_input_quantizer(context_, quantizer);
    gpu::launch_sm90_gemm<ProjectionGemm>(context_, fp8_gemms, IdentityEpilogue{});
  }

  /// y = epilogue(x W^T), quantized. `x` has one scale per row.
  template <detail::Epilogue E>
  void gemm_fp8(const Fp8Rows& x, const Fp8Blocks& weight, const Fp8Rows& y,
                const E& epilogue) const {
    using namespace detail::gpu;
    auto args = make_fp8_gemm(x.values, x.scales.data, weight, y.values);
    args.y_scales = y.scales;
    launch_sm90_gemm<Sm90Fp8Gemm<Sm90QuantizingEpilogue, E>>(
        context_, detail::make_gemm_group(args), epilogue);
  }

  /// y = epilogue(x W^T). `x` has one scale per row, and the rows of `y` are 16-byte aligned.
  template <detail::Epilogue E>
  void gemm_fp8(const Fp8Rows& x, const Fp8Blocks& weight, Rows<Scalar> y,
                const E& epilogue) const {
    using namespace detail::gpu;
    launch_sm90_gemm<Sm90Fp8Gemm<Sm90ScalingEpilogue, E>>(
        context_, detail::make_gemm_group(make_fp8_gemm(x.values, x.scales.data, weight, y)),
        epilogue);
  }

  /// y = x W^T + addend, if that is not null. It accesses a multiple of Fp8Rows::row_multiple rows.
  template <class Out>
  void gemm_fp8(const Fp8Rows& x, const Fp8Blocks& weight, Rows<Out> y,
                Rows<const Out> addend = {}) {
    multiply(cublas_, stream(), x, weight, y, addend);
  }

 protected:
  template <class Out>
  static void multiply(detail::gpu::CublasLt& cublas, cudaStream_t stream, const Fp8Rows& x,
                       const Fp8Blocks& weight, Rows<Out> y, Rows<const Out> addend) {
    Rows<const detail::gpu::E4m3> values = x.values;
    values.rows = y.rows = addend.rows = x.scales.cols;
    cublas.multiply<detail::gpu::E4m3>(stream, values, CUBLAS_OP_N, weight.values, CUBLAS_OP_T, y,
                                       addend, {x.scales.data, weight.scales.data});
  }
};

}  // namespace msgla::inline MSGLA_ABI
