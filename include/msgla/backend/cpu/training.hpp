// The CPU backend for training, in fp32.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>

#include "msgla/backend/cpu/cpu.hpp"
#include "msgla/backend/cpu/gemm/dense_gemm.hpp"
#include "msgla/backend/cpu/gla/backward.hpp"
#include "msgla/ops/backward/backend.hpp"

namespace msgla::inline MSGLA_ABI::detail {

template <>
class Training<Cpu> : public Cpu {
 public:
  static constexpr bool is_training = true;
  static constexpr int max_logit_count = 1 << 23;
  static constexpr int preferred_activation_count = 1 << 17;  // so that they fit the cache

  Training(const Cpu& backend = {}) : Cpu(backend) {}

  /// The forward pass saves only the initial states.
  template <int DK, Algorithm A>
  static constexpr std::size_t get_gla_scratch_bytes(GlaCapacity capacity, A /*algorithm*/) {
    return capacity.segment_count * to_size(DK) * to_size(capacity.value_dim) * sizeof(float);
  }

  template <int DK>
  static constexpr std::size_t get_gla_backward_bytes(GlaCapacity capacity) {
    const std::size_t snapshot_count =
        capacity.row_count / cpu::snapshot_interval<DK> + capacity.segment_count;
    return snapshot_count * to_size(DK) * to_size(capacity.value_dim) * sizeof(float);
  }

  template <int DK, int DV, class Gate, int N, Algorithm A>
  void attend(const Attention<float, DK, DV, Gate, N>& attention, A algorithm) const {
    for_each_head(
        attention, [&](int b, const Segment& segment, int head, float* initial_state, Index) {
          const float* state =
              attention.branch[b].state[segment.sequence.state_index] + Index{head} * DK * DV;
          std::copy_n(state, DK * DV, initial_state);
        });
    Cpu::attend(attention, algorithm);
  }

  template <int DK, int DV, class Gate, int N>
  void attend_backward(const Attention<float, DK, DV, Gate, N>& attention,
                       const PerBranch<GlaGradients<float>, N>& gradients,
                       std::byte* scratch) const {
    for_each_head(attention, [&](int b, const Segment& segment, int head, auto* initial_state,
                                 Index snapshot_index) {
      float* snapshots = Region<float>{}.resolve(scratch) + snapshot_index * DK * DV;
      std::copy_n(initial_state, DK * DV, snapshots);
      cpu::HeadBackward<DK, DV, Gate>(attention.branch[b], gradients[b], segment, head,
                                      attention.scale, snapshots)
          .run();
    });
  }

  void compute_input_gradient(Rows<const float> dy, const MixedPrecisionMatrix<Matrix>& weight,
                              Rows<float> dx) const {
    for_each_row_range(dx.rows, 256, [&](Index first, Index count) {
      cpu::dense_gemm<cpu::Transpose::none>(dy.slice(first, count), weight.master,
                                            dx.slice(first, count), WriteMode::assign);
    });
  }

  void accumulate_weight_gradient(Rows<const float> dy, Rows<const float> x, Rows<float> d_weight,
                                  LaunchPolicy /*policy*/ = LaunchPolicy::in_order) const {
    for_each_row_range(d_weight.rows, 96, [&](Index first, Index count) {
      cpu::dense_gemm<cpu::Transpose::a>(dy.columns(first, count), x, d_weight.slice(first, count),
                                         WriteMode::add);
    });
  }

  /// Partial sums over blocks of rows keep the rounding error small.
  static void accumulate_row_sum(Rows<const float> x, Rows<float> sum, LaunchPolicy /*policy*/) {
    constexpr Index block_size = 256;
    for (Index first_column = 0; first_column < x.cols; first_column += block_size) {
      const Index column_count = min(x.cols - first_column, block_size);
      const auto add_to = [&](float* destination, const float* terms) {
        std::transform(terms, terms + column_count, destination, destination, std::plus{});
      };
      for (Index first_row = 0; first_row < x.rows; first_row += block_size) {
        float partial_sums[block_size] = {};
        for (Index row = first_row; row < min(first_row + block_size, x.rows); ++row) {
          add_to(partial_sums, x[row] + first_column);
        }
        add_to(sum.data + first_column, partial_sums);
      }
    }
  }

  void join() const {}

  static void pack(Rows<const float> values, Matrix::Element* packed) {
    Matrix::pack(values, packed);
  }

 private:
  /// The row ranges are fixed, so that results do not depend on the thread count.
  template <class Visit>
  void for_each_row_range(Index row_count, Index max_range_size, const Visit& visit) const {
    const auto range_count = static_cast<int>(ceil_div(row_count, max_range_size));
    get_scheduler().for_each_task(range_count, [&](int range) {
      const Index first = row_count * range / range_count;
      visit(first, row_count * (range + 1) / range_count - first);
    });
  }

  /// Calls visit(branch, segment, head, its saved initial state, the index of its first snapshot).
  template <int DK, int DV, class Gate, int N, class Visit>
  void for_each_head(const Attention<float, DK, DV, Gate, N>& attention, const Visit& visit) const {
    const int sequence_count = attention.plan.sequence_count;
    const auto count_snapshots = [&](int b) {
      return attention.plan.branch[b].row_count / cpu::snapshot_interval<DK> + sequence_count;
    };
    get_scheduler().for_each_task(attention.count_heads() * sequence_count, [&](int task) {
      const int sequence_index = task % sequence_count;
      int head = task / sequence_count;
      const int b = attention.find_branch(head);
      const Segment& segment = attention.plan.branch[b].segments[sequence_index];
      Index snapshot_index = head * count_snapshots(b) +
                             segment.first_row / cpu::snapshot_interval<DK> + sequence_index;
      for (int earlier = 0; earlier < b; ++earlier) {
        snapshot_index += Index{attention.branch[earlier].head_count} * count_snapshots(earlier);
      }
      visit(b, segment, head, Region<float>{}.resolve(attention.scratch) + Index{task} * DK * DV,
            snapshot_index);
    });
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
