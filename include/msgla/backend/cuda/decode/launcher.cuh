// Decides whether the decode megakernel can run a model on this GPU, and launches it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

#include "msgla/backend/cuda/decode/megakernel.cuh"
#include "msgla/backend/cuda/gla/launcher.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <class Params>
class DecodeLauncher {
  static constexpr int pool_item_count = Params::Ops::branch_count + 1;

 public:
  DecodeLauncher(const LaunchContext& context, const Params& params)
      : context_(context), params_(params) {}

  /// Shared memory must hold the weights of two GEMVs, and all CTAs must be resident at once.
  [[nodiscard]] bool can_implement(std::size_t workspace_bytes) const {
    return Params::InputGemv::can_implement(context_, params_.input) &&
           Params::OutputGemv::can_implement(context_, params_.output) &&
           Params::GateUpGemv::can_implement(context_, params_.gate_up) &&
           Params::DownGemv::can_implement(context_, params_.down) &&
           params_.relocations.count <= Params::max_relocation_count &&
           std::cmp_less_equal(Index{params_.block_count} * params_.exchange.block_bytes,
                               workspace_bytes) &&
           get_shared_bytes() + static_shared_bytes <= context_.shared_bytes &&
           get_min_cta_count() <= context_.sm_count;
  }

  /// Returns false if fewer SMs are available than the device reports, as under MPS.
  [[nodiscard]] bool try_launch() const {
    // With this many CTAs, no two steps that could overlap share one.
    const int preferred_cta_count =
        max(params_.input.get_cta_count() + params_.attention_cta_count + pool_item_count,
            params_.gate_up.get_cta_count() + params_.down.get_cta_count());
    const LaunchConfig config{
        .grid = dim3(std::clamp(preferred_cta_count, get_min_cta_count(), context_.sm_count)),
        .thread_count = decode_thread_count,
        .shared_bytes = static_cast<std::size_t>(get_shared_bytes()),
        .is_cooperative = true};
    const cudaError_t status =
        gpu::try_launch<decode_megakernel<Params>>(context_, config, params_);
    if (status == cudaErrorCooperativeLaunchTooLarge) {
      static_cast<void>(cudaGetLastError());
      return false;
    }
    check(status, "launching the decode megakernel");
    return true;
  }

 private:
  [[nodiscard]] int get_shared_bytes() const {
    return sizeof(typename DecodeCta<Params>::SharedStorage) + params_.weight_buffer_bytes[0] +
           params_.weight_buffer_bytes[1] + params_.exchange.block_bytes;
  }

  [[nodiscard]] int get_min_cta_count() const {
    return std::max({params_.input.get_cta_count(), params_.output.get_cta_count(),
                     params_.gate_up.get_cta_count(), params_.down.get_cta_count(),
                     params_.attention_cta_count, pool_item_count});
  }

  const LaunchContext& context_;
  const Params& params_;
};

/// Returns false, having done nothing, if the megakernel cannot implement `ops`.
template <class Gemm, int D, int DK, int DV, int MaxHeads, int Mlp, int N, Pooling P>
bool try_launch_decode(const LaunchContext& context,
                       BlockOps<Gemm, D, DK, DV, MaxHeads, Mlp, N, P> ops,
                       std::span<std::byte> workspace) {
  using T = Gemm::Input;
  if constexpr (D % vector_width == 0 && DV % vector_width == 0 && DK <= get_block_k<T>(DK) &&
                std::max({D, MaxHeads * DV, Mlp}) <= max_gemv_k<T>) {
    const Rows<T> residual = ops.fuse.out;
    const Mask mask = ops.pool.plan.mask;
    ExchangeBuffer exchange{workspace.data()};
    assign_exchange_rows(ops, exchange);
    const GlaLauncher attention(context, ops.attention);
    using Ops = DecodeOps<T, D, DV, N, P, decltype(attention.params)>;
    using Params = DecodeParams<Ops, Gemm, MaxHeads * DV, Mlp>;
    Params params{.ops = {ops.layer_norm,
                          ops.pool,
                          attention.params,
                          ops.norm_gate,
                          ops.fuse,
                          ops.mlp_norm,
                          {ops.pool.plan, ops.fuse.branch}},
                  .input = {context, ops.input_projections, {}},
                  .output = {context, ops.output_projections, {}},
                  .gate_up = {context, make_gemm_group(ops.gate_up_projection), {}},
                  .down = {context, make_gemm_group(ops.down_projection), {}},
                  .relocations = {},
                  .exchange = exchange,
                  .residual = residual,
                  .mask = mask,
                  .block_count = ops.block_count,
                  .attention_cta_count = attention.cta_count,
                  .weight_stride = std::ssize(ops.weights),
                  .state_stride = std::ssize(ops.state)};
    params.relocations =
        decltype(params.relocations)::find(params.ops, ops.weights, ops.state, exchange);
    const DecodeLauncher launcher(context, params);
    return launcher.can_implement(workspace.size()) && launcher.try_launch();
  } else {
    return false;
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
