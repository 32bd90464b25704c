// Graph: calls that are captured once, and replayed with one launch.
#pragma once

#include <concepts>
#include <memory>
#include <mutex>

#include "msgla/backend/cuda/runtime/device_memory.cuh"

namespace msgla::inline MSGLA_ABI {

/// Replays read and write the same addresses as the captured calls did.
class Graph {
 public:
  /// Captures the work that `calls()` queues on `stream`, without running it. `stream` may not be
  /// the legacy default stream.
  template <std::invocable Calls>
  Graph(cudaStream_t stream, Calls calls) {
    const std::scoped_lock lock(detail::capture_mutex);
    detail::gpu::check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
                       "capturing a graph");
    CaptureGuard capture{stream};
    calls();
    detail::gpu::check(capture.end_capture(), "capturing a graph");
    cudaGraphExec_t executable = nullptr;
    detail::gpu::check(cudaGraphInstantiate(&executable, capture.graph), "instantiating a graph");
    executable_.reset(executable);
  }

  /// Queues one replay on `stream`.
  void launch(cudaStream_t stream) const {
    detail::gpu::check(cudaGraphLaunch(executable_.get(), stream), "launching a graph");
  }

 private:
  /// Leaves the stream usable if a call throws.
  struct CaptureGuard {
    cudaStream_t stream;
    cudaGraph_t graph = nullptr;
    bool is_capturing = true;

    cudaError_t end_capture() {
      is_capturing = false;
      return cudaStreamEndCapture(stream, &graph);
    }

    ~CaptureGuard() {
      if (is_capturing && end_capture() != cudaSuccess) static_cast<void>(cudaGetLastError());
      if (graph != nullptr) cudaGraphDestroy(graph);
    }
  };

  struct ExecutableDeleter {
    void operator()(cudaGraphExec_t executable) const { cudaGraphExecDestroy(executable); }
  };

  std::unique_ptr<CUgraphExec_st, ExecutableDeleter> executable_;
};

}  // namespace msgla::inline MSGLA_ABI
