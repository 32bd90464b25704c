// GEMMs through cuBLASLt, with fp32 accumulators.
#pragma once

#include <cublasLt.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "msgla/backend/cuda/arch/vector.cuh"
#include "msgla/backend/cuda/runtime/device_memory.cuh"
#include "msgla/core/memory.hpp"
#include "msgla/core/views.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// A handle and its workspace.
class CublasLt {
 public:
  static constexpr std::size_t workspace_bytes = std::size_t{32} << 20U;

  CublasLt() {
    cublasLtHandle_t handle = nullptr;
    check(cublasLtCreate(&handle));
    handle_.reset(handle);
  }

  /// Frees the default workspace, and uses `workspace_bytes` of `memory` instead.
  void set_workspace(std::byte* memory) {
    default_workspace_ = {};
    workspace_ = {memory, workspace_bytes};
  }

  /// Other kernels on the same stream may use it too.
  [[nodiscard]] std::span<std::byte> get_workspace() const { return workspace_; }

  /// Of e4m3 operands: `a` has a scale per 128 values of a row, and `b` per block of 128 x 128.
  struct BlockScales {
    const float* a;
    const float* b;
  };

  /// d = op_a(a) op_b(b) + c, all row-major. `c` may be null, or `d` itself.
  template <class T, Number Out>
  void multiply(cudaStream_t stream, Rows<const T> a, cublasOperation_t op_a, Rows<const T> b,
                cublasOperation_t op_b, Rows<Out> d, Rows<const Out> c = {},
                BlockScales scales = {}) {
    const float alpha = 1;
    const float beta = c.data != nullptr ? 1 : 0;
    if (c.data == nullptr) c = d;

    // cuBLASLt is column-major, so it computes d^T = b^T a^T.
    cublasLtMatmulDescOpaque_t operation{};
    check(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    const auto set_attribute = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      check(cublasLtMatmulDescSetAttribute(&operation, attribute, static_cast<const void*>(&value),
                                           sizeof value));
    };
    set_attribute(CUBLASLT_MATMUL_DESC_TRANSA, op_b);
    set_attribute(CUBLASLT_MATMUL_DESC_TRANSB, op_a);
    if (scales.a != nullptr) {
      set_attribute(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F);
      set_attribute(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scales.b);
      set_attribute(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
      set_attribute(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scales.a);
    }

    cublasLtMatmulPreferenceOpaque_t preference{};
    check(cublasLtMatmulPreferenceInit(&preference));
    const auto set_preference = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    };
    set_preference(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{workspace_.size()});
    // Split-K partial sums are added in fp32 and in a fixed order, so that results are
    // deterministic.
    set_preference(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                   std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    set_preference(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, get_alignment(b.data));
    set_preference(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, get_alignment(a.data));
    set_preference(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, get_alignment(c.data));
    set_preference(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, get_alignment(d.data));

    auto a_layout = make_layout<T>(a);
    auto b_layout = make_layout<T>(b);
    auto c_layout = make_layout<Out>(c);
    auto d_layout = make_layout<Out>(d);
    cublasLtMatmulHeuristicResult_t heuristic{};
    int result_count = 0;
    check(cublasLtMatmulAlgoGetHeuristic(handle_.get(), &operation, &b_layout, &a_layout, &c_layout,
                                         &d_layout, &preference, 1, &heuristic, &result_count));
    check(cublasLtMatmul(handle_.get(), &operation, &alpha, b.data, &b_layout, a.data, &a_layout,
                         &beta, c.data, &c_layout, d.data, &d_layout, &heuristic.algo,
                         workspace_.data(), workspace_.size(), stream));
  }

 private:
  struct HandleDeleter {
    void operator()(cublasLtHandle_t handle) const { cublasLtDestroy(handle); }
  };

  static void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt: ", cublasLtGetStatusString(status));
  }

  /// The largest power of two, up to 256, that divides the address.
  static std::uint32_t get_alignment(const void* pointer) {
    const auto address =
        static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(pointer)) | 256U;
    return address & (~address + 1);
  }

  template <class T>
  static cublasLtMatrixLayoutOpaque_t make_layout(Rows<const T> matrix) {
    constexpr cudaDataType type = std::same_as<T, float>           ? CUDA_R_32F
                                  : std::same_as<T, __half>        ? CUDA_R_16F
                                  : std::same_as<T, __nv_fp8_e4m3> ? CUDA_R_8F_E4M3
                                                                   : CUDA_R_16BF;
    cublasLtMatrixLayoutOpaque_t layout{};
    check(cublasLtMatrixLayoutInit(&layout, type, matrix.cols, matrix.rows,
                                   std::max(matrix.stride, matrix.cols)));
    return layout;
  }

  std::unique_ptr<cublasLtContext, HandleDeleter> handle_;
  Buffer<std::byte, DeviceMemory> default_workspace_{workspace_bytes};
  std::span<std::byte> workspace_ = default_workspace_.span();
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
