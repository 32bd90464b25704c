// Chooses and launches the attention kernels.
#pragma once

#include <concepts>
#include <cstddef>
#include <utility>

#include "msgla/backend/cuda/gla/gated_scan.cuh"
#include "msgla/backend/cuda/gla/prepare.cuh"
#include "msgla/backend/cuda/gla/recurrent.cuh"
#include "msgla/backend/cuda/gla/scan.cuh"
#include "msgla/backend/cuda/runtime/rowwise_kernels.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// Up to this many rows per segment, single steps are faster than one mostly empty chunk.
inline constexpr int max_recurrent_rows = 4;

/// Splitting targets one CTA per SM, and at most this many, to bound the scratch.
inline constexpr int max_split_cta_count = 160;

template <int BlockK>
inline constexpr std::size_t split_state_bytes =
    2 * max_split_cta_count * sizeof(SplitState<BlockK>);

constexpr std::size_t get_max_chunk_count(GlaCapacity capacity) {
  return capacity.row_count / chunk_size + capacity.segment_count;
}

template <Number T, int DK>
constexpr std::size_t get_chunk_scratch_bytes(GlaCapacity capacity) {
  constexpr int block_k = get_block_k<T>(DK);
  return split_state_bytes<block_k> +
         get_max_chunk_count(capacity) * sizeof(ChunkOperands<T, block_k>);
}

/// Splits segments if the longest would occupy a few SMs while the others idle. The first pass
/// costs about 0.6 of the second, and its launch about six chunks.
inline int choose_chunks_per_split(const LaunchContext& context, int max_chunk_count,
                                   int total_chunk_count) {
  const int balanced_count =
      ceil_div(total_chunk_count, min(context.sm_count, max_split_cta_count));
  const int split_size = max(balanced_count, max(ceil_div(max_chunk_count, 16), 4));
  return max_chunk_count > split_size * 8 / 5 + 6 ? split_size : max_chunk_count;
}

template <ScanPass P, class Params>
void launch_scan_pass(const LaunchContext& context, const Params& params, dim3 grid) {
  constexpr int stage_bytes = sizeof(ScanStage<typename Params::T, Params::block_k>);
  const int max_stage_count = context.shared_bytes / stage_bytes;
  if (max_stage_count == 0) {
    fail("GLA scan kernel: key_dim=", params.key_dim, " needs ", stage_bytes,
         " bytes of shared memory per pipeline stage, but device ", context.device, " allows ",
         context.shared_bytes, " bytes per thread block");
  }
  const bool is_oversubscribed = std::cmp_greater(grid.x, context.sm_count) && max_stage_count >= 4;
  const int stage_count =
      min(max_stage_count, min(params.chunks_per_split, is_oversubscribed ? 2 : 4));
  launch<scan_kernel<Params, P>>(context,
                                 {grid, scan_thread_count, std::size_t{stage_bytes} * stage_count},
                                 params, stage_count);
}

/// In place of a NormGate: the outputs are stored as they are.
struct NoNormGate {};

/// Converts an Attention to kernel parameters, and launches the kernels.
template <Number T, int DK, int DV, class Gate, int N>
struct GlaLauncher {
  using Params =
      GlaParams<T, get_block_k<T>(DK), DK % vector_width == 0 && DV % vector_width == 0, Gate, N>;

  const LaunchContext& context;
  Params params{};
  int cta_count = 0;       // one per state slice
  int chunk_capacity = 0;  // over all heads
  int max_row_count = 0;

  GlaLauncher(const LaunchContext& launch_context, const Attention<T, DK, DV, Gate, N>& attention)
      : context(launch_context) {
    params.sequence_count = attention.plan.sequence_count;
    params.key_dim = DK;
    params.value_dim = DV;
    params.scale = attention.scale;
    params.can_read_early = attention.can_read_early;
    for (int b = 0; b < N; ++b) {
      const BranchPlan& plan = attention.plan.branch[b];
      params.branch[b] = {attention.branch[b], plan.segments,
                          plan.row_count / chunk_size + params.sequence_count};
      cta_count +=
          attention.branch[b].head_count * params.sequence_count * params.get_slice_count();
      chunk_capacity += attention.branch[b].head_count * params.branch[b].chunk_capacity;
      max_row_count = max(max_row_count, ceil_div(attention.plan.max_sequence_length, plan.scale));
    }
    params.chunks_per_split = choose_chunks_per_split(context, ceil_div(max_row_count, chunk_size),
                                                      chunk_capacity * params.get_slice_count());
    params.split_states = reinterpret_cast<decltype(params.split_states)>(attention.scratch);
    params.chunk_operands = reinterpret_cast<decltype(params.chunk_operands)>(
        attention.scratch + split_state_bytes<Params::block_k>);
  }

  template <class Visit>
  void for_each_key_block(Visit visit) {
    for (params.first_key = 0; params.first_key < DK; params.first_key += Params::block_k) visit();
  }

  void launch_recurrent() const {
    launch<recurrent_kernel<Params>>(context, {dim3(cta_count), recurrent_thread_count}, params);
  }
  void launch_prepare() const {
    launch<prepare_kernel<Params>>(context, {dim3(chunk_capacity), warpgroup_size}, params);
  }

  template <ScanPass P>
  void launch_scan(const Params& scan_params) const {
    const int split_count = get_split_count();
    if (split_count > 1) {
      launch_scan_pass<typename P::SplitStatePass>(context, scan_params,
                                                   dim3(cta_count, split_count - 1));
    }
    launch_scan_pass<P>(context, scan_params, dim3(cta_count, split_count));
  }

  /// The chunkwise forward pass of one key block, and after the last one `norm`.
  template <ScanPass P, class Norm>
  void launch_chunkwise(const Norm& norm) const {
    launch_prepare();
    if constexpr (RowwiseOp<Norm> && has_gated_scan) {
      if (try_launch_gated_scan<P>(norm)) return;
    }
    launch_scan<P>(params);
    launch_norm(norm);
  }

  template <class Norm>
  void launch_norm(const Norm& norm) const {
    if constexpr (RowwiseOp<Norm>) {
      if (params.is_last_key_block()) launch_rowwise_op(context, norm);
    }
  }

 private:
  /// Four stages must fit in shared memory, and a head in a portable cluster.
  static constexpr bool has_gated_scan =
      sizeof(T) == 2 && Params::is_aligned && DK <= 128 && DV > block_v&& DV <= 8 * block_v;

  [[nodiscard]] int get_split_count() const {
    return ceil_div(max_row_count, chunk_size * params.chunks_per_split);
  }

  template <ScanPass P>
  [[nodiscard]] bool try_launch_gated_scan(const NormGate<T, DV, N>& norm) const {
    using Scan = GatedScan<Params, P, DV>;
    constexpr auto kernel = gated_scan_kernel<Scan>;
    const LaunchConfig config{dim3(cta_count), Scan::thread_count,
                              sizeof(typename Scan::SharedStorage), Scan::cluster_size};
    // With one CTA per SM, nothing overlaps the loads and stores of the state.
    const bool has_short_waves = cta_count > context.sm_count && max_row_count < 8 * chunk_size;
    if (get_split_count() > 1 || has_short_waves || !context.has_wgmma ||
        std::cmp_greater(config.shared_bytes, context.shared_bytes) ||
        get_max_cluster_count<kernel>(context, config) == 0) {
      return false;
    }
    launch<kernel>(context, config, typename Scan::Arguments{params, norm});
    return true;
  }
};

template <Algorithm A, class Args, class Norm>
void attend(const LaunchContext& context, const Args& attention, const Norm& norm) {
  GlaLauncher launcher(context, attention);
  launcher.for_each_key_block([&] {
    if constexpr (!std::same_as<A, Recurrent>) {
      static_assert(A::chunk_size == 0 || A::chunk_size == chunk_size,
                    "msgla: a CUDA chunk is 64 tokens");
      if (launcher.max_row_count > max_recurrent_rows) {
        return launcher.template launch_chunkwise<InferencePass>(norm);
      }
    }
    launcher.launch_recurrent();
    launcher.launch_norm(norm);
  });
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
