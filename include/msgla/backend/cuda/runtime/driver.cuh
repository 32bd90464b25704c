// CUDA errors, and the few driver functions that the runtime API lacks.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <memory>
#include <string_view>

#include "msgla/core/error.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

inline void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // reported here, so that it does not surface again
  if (status == cudaErrorNoDevice || status == cudaErrorInsufficientDriver) {
    fail("no usable CUDA GPU: ", cudaGetErrorString(status));
  }
  fail("CUDA error while ", action, ": ", cudaGetErrorString(status));
}

inline void check(CUresult status, std::string_view action) {
  if (status != CUDA_SUCCESS) fail("CUDA driver error ", int{status}, " while ", action);
}

inline void* find_driver_symbol(const char* name) {
  void* symbol = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &symbol, 12050, cudaEnableDefault),
        "finding the driver's functions");
  return symbol;
}

/// A driver function, looked up once through the runtime, so that programs need not link libcuda.
#define MSGLA_DRIVER_FUNCTION(name)                                              \
  [] {                                                                           \
    static void* const symbol = ::msgla::detail::gpu::find_driver_symbol(#name); \
    return reinterpret_cast<decltype(&(name))>(symbol);                          \
  }()

/// The partition of the GPU that `stream` runs on; null if that is the whole GPU.
inline CUgreenCtx get_green_context(cudaStream_t stream) {
  CUgreenCtx context = nullptr;
  // This fails on a thread that has no current context yet, and so no green one.
  const CUresult status = MSGLA_DRIVER_FUNCTION(cuStreamGetGreenCtx)(stream, &context);
  return status == CUDA_SUCCESS ? context : nullptr;
}

/// The number of SMs on which the kernels of `stream` can run.
inline int get_sm_count(cudaStream_t stream, int device) {
  if (CUgreenCtx context = get_green_context(stream)) {
    CUdevResource resource{};
    check(MSGLA_DRIVER_FUNCTION(cuGreenCtxGetDevResource)(context, &resource,
                                                          CU_DEV_RESOURCE_TYPE_SM),
          "querying a green context");
    return static_cast<int>(resource.sm.smCount);
  }
  int sm_count = 0;
  check(cudaDeviceGetAttribute(&sm_count, cudaDevAttrMultiProcessorCount, device),
        "querying the device");
  return sm_count;
}

struct StreamDeleter {
  void operator()(cudaStream_t stream) const { cudaStreamDestroy(stream); }
};

using UniqueStream = std::unique_ptr<CUstream_st, StreamDeleter>;

/// A new non-blocking stream on the same SMs as `sibling`.
inline UniqueStream create_stream(cudaStream_t sibling) {
  cudaStream_t stream = nullptr;
  if (CUgreenCtx context = get_green_context(sibling)) {
    check(
        MSGLA_DRIVER_FUNCTION(cuGreenCtxStreamCreate)(&stream, context, CU_STREAM_NON_BLOCKING, 0),
        "creating a stream");
  } else {
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  }
  return UniqueStream(stream);
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
