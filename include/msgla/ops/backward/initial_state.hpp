// The ops that prepare a stream's state to be the initial state of a training batch.
#pragma once

#include "msgla/core/views.hpp"
#include "msgla/ops/deferred_updates.hpp"
#include "msgla/ops/plan.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Empties one branch's buffers of deferred updates, which training kernels do not read.
template <int DK, int DV>
struct ApplyDeferredUpdates {
  static constexpr int width = DV;

  PerState<float> matrices;  // [heads, DK, DV]
  PerState<float> buffers;   // one per head
  int head_count;
  int state_count;

  [[nodiscard]] int get_item_count() const { return state_count * head_count; }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    const Index head = item % head_count;
    float* matrix = matrices[item / head_count] + head * DK * DV;
    const DeferredUpdates updates{
        buffers[item / head_count] + head * DeferredUpdates::get_float_count(DK, DV), DK, DV};
    for (int channel = group.rank(); channel < DV; channel += group.size()) {
      if (updates.get_step_counts()[channel] == 0) continue;
      for (int key = 0; key < DK; ++key) {
        updates.apply_to_element(matrix[Index{key} * DV + channel], key, channel);
      }
      updates.get_step_counts()[channel] = 0;
    }
  }
};

template <int N>
struct CopyCursors {
  static constexpr int width = N;

  PerState<PoolingCursor> source;  // [N]
  PerState<PoolingCursor> destination;
  int state_count;

  [[nodiscard]] int get_item_count() const { return state_count; }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    for (int b = group.rank(); b < N; b += group.size()) destination[item][b] = source[item][b];
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
