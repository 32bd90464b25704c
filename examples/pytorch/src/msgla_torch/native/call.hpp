// The backend and the views of a Call, for both kernel libraries.
#pragma once

#include <algorithm>
#include <cstddef>
#include <msgla/train.hpp>

#include "operators/kernels.hpp"

#ifdef __CUDACC__
#include <map>
#include <mutex>
#endif

namespace msgla::pytorch {

using B = BACKEND;
using T = B::Scalar;

/// A capacity has at least one sequence, and a token for each.
inline Capacity get_capacity(const Call& call) {
  return {std::max(call.sequence_count, 1), std::max({call.token_count, call.sequence_count, 1})};
}

inline Batch get_batch(const Call& call) {
  Batch batch{.padding = call.pads_on_grid ? Padding::grid : Padding::skip};
  if (call.offsets != nullptr) {
    batch.offsets = {call.offsets, call.offsets + call.sequence_count + 1};
  }
  if (call.mask != nullptr) batch.mask = {call.mask, call.mask + call.token_count};
  return batch;
}

inline Rows<T> get_rows(const Call& call, void* data, Index column_count) {
  return {static_cast<T*>(data), call.token_count, column_count};
}

inline Rows<const T> get_rows(const Call& call, const void* data, Index column_count) {
  return {static_cast<const T*>(data), call.token_count, column_count};
}

#ifdef __CUDACC__

/// The backend uses the first bytes of a call's workspace.
inline constexpr std::size_t backend_workspace_bytes = Training<B>::workspace_bytes;

/// Borrows the backend of the current GPU for one call. One backend serves all streams, because
/// its constructor synchronizes the device, which stream capture forbids. None is destroyed, as the
/// CUDA runtime may shut down first.
class BackendScope {
 public:
  explicit BackendScope(const Call& call) : backend_(get_backends()[call.device_index]) {
    backend_.set_stream(static_cast<cudaStream_t>(call.stream));
    backend_.set_workspace(call.workspace.data());
  }

  [[nodiscard]] Training<B>& get_backend() { return backend_; }

 private:
  static std::map<int, Training<B>>& get_backends() {
    static auto& backends = *new std::map<int, Training<B>>;
    return backends;
  }

  static inline std::mutex mutex;
  std::lock_guard<std::mutex> lock_{mutex};
  Training<B>& backend_;
};

#else

inline constexpr std::size_t backend_workspace_bytes = 0;

/// Runs tasks on PyTorch's threads: a second pool would compete with them for the cores.
struct OpenMpExecutor {
  int thread_count;

  [[nodiscard]] int size() const { return thread_count; }

  void run(int task_count, TaskRef task) const {
#pragma omp parallel for num_threads(thread_count) schedule(dynamic)
    for (int i = 0; i < task_count; ++i) task(i);
  }
};

/// Owns a backend for one call.
class BackendScope {
 public:
  explicit BackendScope(const Call& call) : executor_{call.thread_count} {}

  [[nodiscard]] Training<B>& get_backend() { return backend_; }

 private:
  OpenMpExecutor executor_;
  Training<B> backend_{Cpu{executor_}};
};

#endif

/// The part of the workspace that the backend does not use.
inline Bytes get_view_workspace(const Call& call) {
  return call.workspace.subspan(backend_workspace_bytes);
}

}  // namespace msgla::pytorch
