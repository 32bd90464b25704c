// The method, for one micro-batch: pool, attend at each scale, hold, fuse.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstddef>

#include "msgla/layer/layout.hpp"
#include "msgla/layer/state.hpp"
#include "msgla/ops/backend.hpp"
#include "msgla/ops/features.hpp"
#include "msgla/ops/fuse.hpp"
#include "msgla/ops/pool.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Each step is one call to the backend, over all branches at once.
template <AnyLayerConfig C, Backend B, Algorithm A>
struct LayerPass {
  using T = B::Scalar;
  using BranchEntries = LayerWeightLayout<C>::Branch;
  static constexpr int N = C::branch_count;

  B& backend;
  const Plan<N>& plan;
  const LayerWeightLayout<C>& entries;
  const std::byte* weights;
  PerState<float> state;
  const LayerScratch<C, B>& regions;
  std::byte* scratch;

  /// `y` may be `x`.
  void operator()(Rows<const T> x, Rows<T> y) const {
    backend.run(make_pool_op(x));
    run_attention(x);
    run_output(make_fuse_op(y));
  }

  /// From x and the pooled rows to the inputs of the output projections.
  void run_attention(Rows<const T> x) const {
    run_input_projections(x);
    if constexpr (has_features(spec)) apply_features();
    if constexpr (B::fuses_norm_gate) {
      backend.attend(make_attention(), A{}, make_norm_gate_op());
    } else {
      backend.attend(make_attention(), A{});
      backend.run(make_norm_gate_op());
    }
  }

  /// The output projections, then hold and fusion. An op in `next_op` consumes each fused row.
  void run_output(const auto& fuse, const RowwiseOp auto&... next_op) const {
    backend.gemm(make_output_gemms(), IdentityEpilogue{});
    hold_and_fuse(backend, fuse, next_op...);
  }

  // The arguments of each step.

  [[nodiscard]] auto make_pool_op(Rows<const T> x) const {
    const auto branches = make_per_branch<N>([&](int b) {
      return PoolBranch<T>{get_pooled(b), state + get_state_offsets(b).pending, !reads_input(b)};
    });
    const Router router{entries.router.get_floats(weights), entries.router_bias.get_floats(weights),
                        get_logits()};
    return Pool<T, D, N, spec.pooling>{plan, x, branches, router};
  }

  template <class Matrix = B::Matrix>
  [[nodiscard]] auto make_input_gemms(Rows<const T> x) const {
    return make_gemms<&BranchEntries::input_projection, Matrix>(
        [&](int b) { return get_input(b, x); }, [&](int b) { return get_projected(b); });
  }

  void run_input_projections(Rows<const T> x) const {
    if constexpr (has_fp8_projections<C, B>) {
      if (x.rows >= B::min_fp8_row_count) {
        return backend.template project_fp8<D>(make_input_gemms<typename B::Fp8Matrix>(x));
      }
    }
    // The gates go first: their long dependency chains then overlap the other GEMMs.
    if constexpr (has_separate_gate_matrix<B>) {
      const auto gates = make_gemms<&BranchEntries::gate_down, typename B::GateMatrix>(
          [&](int b) { return get_input(b, x); },
          [&](int b) { return get_projected(b).columns(get_offsets(b).latent, gate_rank); });
      backend.gemm(gates, IdentityEpilogue{});
    }
    backend.gemm(make_input_gemms(x), IdentityEpilogue{});
  }

  void apply_features() const {
    const auto op = make_feature_op();
    backend.run(op);
    if constexpr (spec.conv_tap_count > 1) {
      backend.run(StoreConvHistory<T, DK, DV, spec.conv_tap_count, N>{plan, op.branch});
    }
  }

  [[nodiscard]] auto make_feature_op() const {
    const auto branches = make_per_branch<N>([&](int b) {
      return FeatureBranch<T>{get_offsets(b), get_projected(b), get_features(b),
                              entries.branch[b].taps.get_floats(weights),
                              state + get_state_offsets(b).history};
    });
    return Features<T, DK, DV, spec.conv_tap_count, spec.feature_map, N, feature_tile_rows<B>>{
        plan, branches};
  }

  [[nodiscard]] auto make_attention() const {
    using Args = Attention<T, DK, DV, LowRankGate<T>, N>;
    const auto branches = make_per_branch<N>([&](int b) {
      const auto& branch = entries.branch[b];
      const ProjectionOffsets offsets = get_offsets(b);
      const int key_width = offsets.head_count * DK;
      const Rows<const T> qkv = has_features(spec) ? get_features(b) : get_projected(b);
      return typename Args::Branch{
          .head_count = offsets.head_count,
          .q = qkv.columns(offsets.q, key_width),
          .k = qkv.columns(offsets.k, key_width),
          .v = qkv.columns(offsets.v, Index{offsets.head_count} * DV),
          .gate = {.latent = get_projected(b).columns(offsets.latent, gate_rank),
                   .up = {branch.gate_up.get_floats(weights), gate_rank, key_width},
                   .bias = branch.gate_bias.get_floats(weights),
                   .clamp_min = clamp_min},
          .state = state + get_state_offsets(b).recurrent_state,
          .out = get_attention_output(b),
          .deferred_updates = get_deferred_updates(b)};
    });
    const float scale = 1 / std::sqrt(static_cast<float>(DK));
    return Args{plan, branches, scale, regions.attention.resolve(scratch), true};
  }

  [[nodiscard]] auto make_norm_gate_op() const {
    const auto branches = make_per_branch<N>([&](int b) {
      const Rows<T> o = get_attention_output(b);
      const Rows<T> gate =
          spec.has_output_gate ? get_projected(b).columns(get_offsets(b).g, o.cols) : Rows<T>{};
      return NormGateBranch<T>{get_offsets(b).head_count, o, gate,
                               entries.branch[b].norm.get_floats(weights), get_gated_output(b)};
    });
    return NormGate<T, DV, N>{branches, static_cast<float>(spec.norm_eps)};
  }

  [[nodiscard]] auto make_output_gemms() const {
    return make_gemms<&BranchEntries::output_projection>([&](int b) { return get_gated_output(b); },
                                                         [&](int b) { return get_output(b); });
  }

  [[nodiscard]] auto make_fuse_op(Rows<T> y, Rows<const T> residual = {}) const {
    return Fuse<T, D, N>{plan, make_held_branches(), get_logits(), y, residual};
  }

  // The intermediate values.

  static constexpr LayerSpec spec = C::layer;
  static constexpr int D = spec.hidden;
  static constexpr int DK = spec.key_dim;
  static constexpr int DV = spec.value_dim;
  static constexpr float clamp_min =
      static_cast<float>(std::max(spec.clamp_min, static_cast<double>(-FLT_MAX)));  // finite

  static constexpr const auto& get_state_offsets(int b) { return state_layout<C>.branch[b]; }
  [[nodiscard]] ProjectionOffsets get_offsets(int b) const { return entries.branch[b].offsets; }

  /// For each branch b, get_y(b) = get_x(b) W^T, where W is its `Weight`.
  template <WeightEntry BranchEntries::* Weight, class Matrix = B::Matrix>
  [[nodiscard]] auto make_gemms(auto get_x, auto get_y) const {
    const auto gemms = make_per_branch<N>([&](int b) {
      return GemmArgs<Matrix, T>{
          get_x(b), (entries.branch[b].*Weight).template get_matrix<Matrix>(weights), get_y(b),
          get_segments(b), regions.branch[b].gemm_scratch.resolve(scratch)};
    });
    return attach_shapes(gemms, [](int b) {
      WeightArena<B> arena;
      const WeightEntry entry = LayerWeightLayout<C>(arena).branch[b].*Weight;
      return MatrixShape{entry.rows, entry.cols};
    });
  }

  /// Without a mask, pooling at scale 1 is the identity, and is skipped.
  [[nodiscard]] bool reads_input(int b) const {
    return spec.scales[to_size(b)] == 1 && plan.mask.bytes == nullptr;
  }

  [[nodiscard]] Rows<const T> get_input(int b, Rows<const T> x) const {
    return reads_input(b) ? x : get_pooled(b);
  }

  [[nodiscard]] PerState<float> get_deferred_updates(int b) const {
    if (!B::Memory::defers_state_updates || B::is_training) return {};
    return state + get_state_offsets(b).deferred_updates;
  }

  [[nodiscard]] auto make_held_branches() const {
    return make_per_branch<N>(
        [&](int b) { return HeldBranch<T>{get_output(b), state + get_state_offsets(b).held}; });
  }

  [[nodiscard]] Rows<const Segment> get_segments(int b) const {
    if (reads_input(b)) return {};  // always active
    return {plan.branch[b].segments, 1, plan.sequence_count};
  }

  [[nodiscard]] Rows<float> get_logits() const {
    if (N == 1 || spec.fusion == Fusion::mean) return {};
    return {regions.logits.resolve(scratch), plan.token_count, N};
  }

  [[nodiscard]] Rows<T> get_rows(int b, Region<T> region, int column_count) const {
    return {region.resolve(scratch), plan.branch[b].row_count, column_count};
  }

  [[nodiscard]] Rows<T> get_pooled(int b) const { return get_rows(b, regions.branch[b].pooled, D); }

  [[nodiscard]] Rows<T> get_projected(int b) const {
    return get_rows(b, regions.branch[b].projected, get_offsets(b).width);
  }

  [[nodiscard]] Rows<T> get_features(int b) const {
    return get_rows(b, regions.branch[b].features, get_offsets(b).g);
  }

  [[nodiscard]] Rows<T> get_attention_output(int b) const {
    return get_rows(b, regions.branch[b].attention_output, get_offsets(b).head_count * DV);
  }

  [[nodiscard]] Rows<T> get_gated_output(int b) const {
    return get_rows(b, regions.branch[b].gated_output, get_offsets(b).head_count * DV);
  }

  [[nodiscard]] Rows<T> get_output(int b) const { return get_rows(b, regions.branch[b].output, D); }
};

/// Splits a call into micro-batches, plans each, and calls visit(micro_batch, plan).
template <AnyLayerConfig C, Backend B, class Visit>
void for_each_plan(B& backend, const Sequences& sequences, PerState<PoolingCursor> cursors,
                   int max_batch_tokens, const LayerScratch<C, B>& regions, std::byte* scratch,
                   Visit visit) {
  [[maybe_unused]] const auto guard = backend.enter();
  for_each_micro_batch(
      sequences, max_batch_tokens, regions.sequence_count, [&](const MicroBatch& micro_batch) {
        Plan<C::branch_count> plan = regions.plan.make_empty_plan(scratch, micro_batch);
        backend.plan(micro_batch, cursors, plan);
        visit(micro_batch, plan);
      });
}

}  // namespace msgla::inline MSGLA_ABI::detail
