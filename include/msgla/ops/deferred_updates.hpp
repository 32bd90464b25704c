// Recurrent updates that are buffered next to a state matrix, and applied to it later.
#pragma once

#include <cmath>

#include "msgla/core/portability.hpp"
#include "msgla/core/views.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Up to max_step_count (decay, k, v) updates of one head that are not yet applied to its [key_dim,
/// value_dim] state. Decode kernels replay them in registers and store the state on every fourth
/// step, which avoids 3 of 4 state writes. Zero-initialized memory is an empty buffer.
struct DeferredUpdates {
  static constexpr int max_step_count = 3;

  float* data;
  int key_dim;
  int value_dim;

  MSGLA_HOST_DEVICE static constexpr Index get_float_count(int key_dim, int value_dim) {
    return value_dim + max_step_count * (2 * key_dim + value_dim);
  }

  /// [value_dim], all equal. The count is replicated so that each CTA updates only its columns'.
  [[nodiscard]] MSGLA_HOST_DEVICE float* get_step_counts() const { return data; }

  [[nodiscard]] MSGLA_HOST_DEVICE float* get_decay(int step) const {
    return data + value_dim + Index{step} * (2 * key_dim + value_dim);
  }

  [[nodiscard]] MSGLA_HOST_DEVICE float* get_k(int step) const { return get_decay(step) + key_dim; }
  [[nodiscard]] MSGLA_HOST_DEVICE float* get_v(int step) const { return get_k(step) + key_dim; }

  /// Applies the buffered updates to `element`, which is state[key][channel].
  MSGLA_HOST_DEVICE void apply_to_element(float& element, int key, int channel) const {
    for (int step = 0; step < static_cast<int>(get_step_counts()[channel]); ++step) {
      element = fmaf(element, get_decay(step)[key], get_k(step)[key] * get_v(step)[channel]);
    }
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
