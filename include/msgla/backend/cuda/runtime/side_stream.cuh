// A second stream, for work that is off the critical path. A graph captures it as a parallel path.
#pragma once

#include <memory>
#include <utility>

#include "msgla/backend/cuda/runtime/driver.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

class SideStream {
 public:
  SideStream() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
    event_.reset(event);
  }

  /// Returns the side stream, which now waits for the work queued on `main_stream`.
  [[nodiscard]] cudaStream_t fork_from(cudaStream_t main_stream) {
    add_dependency(main_stream, stream_.get());
    has_pending_work_ = true;
    return stream_.get();
  }

  void join(cudaStream_t main_stream) {
    if (std::exchange(has_pending_work_, false)) add_dependency(stream_.get(), main_stream);
  }

 private:
  struct EventDeleter {
    void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
  };

  void add_dependency(cudaStream_t producer, cudaStream_t consumer) const {
    check(cudaEventRecord(event_.get(), producer), "recording an event");
    check(cudaStreamWaitEvent(consumer, event_.get()), "waiting for an event");
  }

  UniqueStream stream_ = create_stream(nullptr);
  std::unique_ptr<CUevent_st, EventDeleter> event_;
  bool has_pending_work_ = false;
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
