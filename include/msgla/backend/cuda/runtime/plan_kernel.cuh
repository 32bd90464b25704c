// The kernel that fills a plan's tables: one CTA for each sequence and branch.
#pragma once

#include "msgla/backend/cuda/arch/thread_group.cuh"
#include "msgla/backend/cuda/runtime/launch.cuh"
#include "msgla/ops/plan.hpp"
#include "msgla/ops/segment_planner.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

inline constexpr int sequences_per_launch = 256;

/// The sequences are kernel parameters: there is no copy to wait for, and a graph captures them.
template <int N>
struct PlanParams {
  Plan<N> plan;  // each row_count is what earlier launches reserved
  PerState<PoolingCursor> cursors;
  int first_sequence;
  SequenceSlice sequences[sequences_per_launch];
};

/// The host cannot know the cursors, so each sequence gets the most rows that it could need.
MSGLA_HOST_DEVICE constexpr int count_reserved_rows(SequenceSlice sequence, int scale) {
  return ceil_div(sequence.token_count, scale);
}

template <int N>
__global__ void __launch_bounds__(sequences_per_launch)
    plan_kernel(const __grid_constant__ PlanParams<N> params) {
  const ThreadGroup<sequences_per_launch> group;
  const int index = blockIdx.x;
  const int b = blockIdx.y;
  const BranchPlan& branch = params.plan.branch[b];
  const SequenceSlice sequence = params.sequences[index];
  const int earlier_rows =
      group.rank() < index ? count_reserved_rows(params.sequences[group.rank()], branch.scale) : 0;
  const int first_row = branch.row_count + group.all_reduce_sum(earlier_rows);
  grid_dependency_sync();
  SegmentPlanner(branch, params.plan.mask, params.first_sequence + index, sequence, first_row)
      .run(group, branch.scale > 1 ? params.cursors[sequence.state_index] + b : nullptr);
  // A cuBLASLt kernel may follow, and nothing says that it waits before it launches its dependents.
  __threadfence();
  __syncthreads();
  launch_dependents();
}

template <int N>
void launch_plan(const LaunchContext& context, const MicroBatch& micro_batch,
                 PerState<PoolingCursor> cursors, Plan<N>& plan) {
  for (int first = 0; first < micro_batch.sequence_count; first += sequences_per_launch) {
    const int count = min(micro_batch.sequence_count - first, sequences_per_launch);
    PlanParams<N> params{plan, cursors, first, {}};
    for (int i = 0; i < count; ++i) {
      params.sequences[i] = micro_batch.get_sequence(first + i);
      for (int b = 0; b < N; ++b) {
        plan.branch[b].row_count += count_reserved_rows(params.sequences[i], plan.branch[b].scale);
      }
    }
    launch<plan_kernel<N>>(context, {dim3(count, N), sequences_per_launch}, params);
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
