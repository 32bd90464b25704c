// The kernels that run the row-wise ops of ops/.
#pragma once

#include "msgla/backend/cuda/arch/thread_group.cuh"
#include "msgla/backend/cuda/runtime/launch.cuh"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <class Op, int GroupSize, int CtaSize>
__global__ void __launch_bounds__(CtaSize, max((Op::width <= 4096 ? 768 : 512) / CtaSize, 1))
    rowwise_kernel(const __grid_constant__ Op op, int item_count) {
  sync_and_launch_dependents();
  const int item = blockIdx.x * (CtaSize / GroupSize) + threadIdx.x / GroupSize;
  if (item < item_count) op(ThreadGroup<GroupSize>{}, item);
}

template <int GroupSize, int CtaSize, RowwiseOp Op>
void launch_in_groups(const LaunchContext& context, const Op& op) {
  const int item_count = op.get_item_count();
  if (item_count == 0) return;
  const dim3 grid(ceil_div(item_count, CtaSize / GroupSize));
  launch<rowwise_kernel<Op, GroupSize, CtaSize>>(context, {grid, CtaSize}, op, item_count);
}

/// Two consecutive items of `Op` as one.
template <BatchedOp Op>
struct ItemPairs {
  static constexpr int width = Op::width;

  Op op;

  [[nodiscard]] int get_item_count() const { return ceil_div(op.get_item_count(), 2); }

  __device__ void operator()(Warp group, int item) const {
    op.template run_items<2>(group, 2 * item);
  }
};

/// A warp per item has the least overhead; a CTA per item has less latency for a few wide ones.
template <RowwiseOp Op>
void launch_rowwise_op(const LaunchContext& context, const Op& op) {
  if constexpr (Op::width > 16384) {
    launch_in_groups<1024, 1024>(context, op);
  } else if constexpr (Op::width < 512) {
    launch_in_groups<warp_size, 256>(context, op);
  } else if (op.get_item_count() <= 12 * context.sm_count) {
    launch_in_groups<128, 128>(context, op);
  } else if constexpr (BatchedOp<Op>) {
    launch_in_groups<warp_size, 128>(context, ItemPairs<Op>{op});
  } else {
    launch_in_groups<warp_size, 128>(context, op);
  }
}

/// One vector of each row per thread.
template <MultiRowOp Op>
void launch_rowwise_op(const LaunchContext& context, const Op& op) {
  constexpr int vector_count = ceil_div(Op::width / Op::rows_per_item, vector_width);
  constexpr int group_size = min(round_up(vector_count, warp_size), 1024);
  launch_in_groups<group_size, group_size == warp_size ? 256 : group_size>(context, op);
}

inline constexpr int chain_group_size = 128;
inline constexpr int chain_group_count = 4;

/// Ops that one CTA applies in order to the items of one sequence.
template <class... Ops>
struct OpChain {
  __device__ void run() const {}
};

template <class First, class... Rest>
struct OpChain<First, Rest...> {
  First op;
  int item_count;
  OpChain<Rest...> rest;

  explicit OpChain(const First& first, const Rest&... others)
      : op(first), item_count(first.get_item_count()), rest(others...) {}

  __device__ __forceinline__ void run() const {
    const ThreadGroup<chain_group_size, chain_group_count> group;
    for (int item = blockIdx.x + group.get_index() * gridDim.x; item < item_count;
         item += chain_group_count * gridDim.x) {
      op(group, item);
    }
    if constexpr (sizeof...(Rest) > 0) __syncthreads();
    rest.run();
  }
};

template <class Chain>
__global__ void __launch_bounds__(chain_group_size* chain_group_count, 2)
    chain_kernel(const __grid_constant__ Chain chain) {
  sync_and_launch_dependents();
  chain.run();
}

template <RowwiseOp... Ops>
void launch_op_chain(const LaunchContext& context, int sequence_count, const Ops&... ops) {
  launch<chain_kernel<OpChain<Ops...>>>(
      context, {dim3(sequence_count), chain_group_size * chain_group_count},
      OpChain<Ops...>(ops...));
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
