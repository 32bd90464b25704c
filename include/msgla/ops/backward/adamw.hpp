// The update of AdamW. Parameters are divided into chunks, each within one tensor.
#pragma once

#include <cstdint>

#include "msgla/core/views.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// One step of AdamW, which also clears the gradients.
template <int ChunkSize>
struct AdamStep {
  static constexpr int width = ChunkSize;

  int chunk_count;
  float* values;
  float* gradients;
  float* first_moments;
  float* second_moments;
  const std::uint8_t* decay_mask;  // [chunk_count]: whether weight decay applies
  float gradient_scale;            // of gradient clipping
  float beta1, beta2, epsilon;
  float step_size;            // learning rate / (1 - beta1^t)
  float second_moment_scale;  // 1 / (1 - beta2^t)
  float decay_factor;         // 1 - learning rate * weight decay

  [[nodiscard]] int get_item_count() const { return chunk_count; }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    const Index first = Index{item} * ChunkSize;
    const float chunk_decay_factor = decay_mask[item] != 0 ? decay_factor : 1;
    group.for_each_column(ColumnCount<ChunkSize>{}, [&](auto columns) {
      const auto value = columns.load(values + first);
      const auto gradient = columns.load(gradients + first) * gradient_scale;
      const auto first_moment =
          fma(columns.load(first_moments + first), beta1, gradient * (1 - beta1));
      const auto second_moment =
          fma(columns.load(second_moments + first), beta2, gradient * gradient * (1 - beta2));
      columns.store(values + first, value * chunk_decay_factor -
                                        first_moment * step_size /
                                            (sqrt(second_moment * second_moment_scale) + epsilon));
      columns.store(gradients + first, columns.zero());
      columns.store(first_moments + first, first_moment);
      columns.store(second_moments + first, second_moment);
    });
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
