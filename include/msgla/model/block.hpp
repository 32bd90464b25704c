// One decoder block, for one micro-batch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "msgla/layer/forward.hpp"
#include "msgla/model/fp8.hpp"
#include "msgla/model/layout.hpp"
#include "msgla/ops/block_ops.hpp"
#include "msgla/ops/norm.hpp"
#include "msgla/ops/rows.hpp"

namespace msgla::inline MSGLA_ABI::detail {

template <AnyModelConfig C, class T>
RmsNorm<T, C::hidden> make_rms_norm(Rows<const T> x, const float* weight, Mask mask, Rows<T> y) {
  return {x, weight, static_cast<float>(C::layer.norm_eps), mask, y};
}

template <AnyModelConfig C, Backend B, Algorithm A>
struct BlockPass {
  using T = B::Scalar;
  static constexpr int D = C::hidden;

  B& backend;
  const Plan<C::branch_count>& plan;
  const BlockWeightLayout<C, B>& entries;
  const std::byte* weights;  // of this block
  PerState<float> state;
  const BlockScratch<C, B>& regions;
  std::byte* scratch;

  /// h = in + Layer(norm(in)), z = norm(h), and out = h + (silu(z Wgate^T) * z Wup^T) Wdown^T.
  /// Except in training, `in`, `h` and `out` are the same rows.
  void operator()(Rows<const T> in, Rows<T> h, Rows<T> out) const {
    const auto layer = make_layer_pass();
    run_attention(in);
    if constexpr (B::has_fp8) {
      if (h.rows >= B::min_fp8_row_count) return finish_block_in_fp8<C, B>(*this, h);
    }
    layer.run_output(layer.make_fuse_op(h, in), make_mlp_norm(h));
    run_mlp(h, out);
  }

  /// The same in place, but only the last unmasked row of each sequence passes through the MLP.
  /// Those rows and their z share the buffer of z, so 2 * sequence_count <= token_count.
  void run_for_last_rows(Rows<T> h) const {
    const auto layer = make_layer_pass();
    run_attention(h);
    layer.run_output(layer.make_fuse_op(h, h));
    auto last_plan = plan;
    last_plan.token_count = plan.sequence_count;
    last_plan.mask = {};
    const BlockPass last{backend, last_plan, entries, weights, state, regions, scratch};
    const Rows<T> last_rows = get_normalized().slice(plan.sequence_count, plan.sequence_count);
    const Segment* segments = plan.branch[0].segments;
    backend.run(GatherLastRows<T, D>{segments, plan.mask, true, h, last_rows});
    backend.run(last.make_mlp_norm(last_rows));
    last.run_mlp(last_rows, last_rows);
    backend.run(ScatterLastRows<T, D>{segments, plan.mask, last_rows, h});
  }

  /// From `in` to the inputs of the layer's output projections.
  void run_attention(Rows<const T> in) const {
    const auto layer = make_layer_pass();
    backend.run_in_order(plan, make_layer_norm(in), layer.make_pool_op(get_layer_input()));
    layer.run_attention(get_layer_input());
  }

  /// From h and z to `out`.
  void run_mlp(Rows<const T> h, Rows<T> out) const {
    backend.gemm(make_gemm_group<2 * up_column<C>, D>(make_gate_up_gemm()), make_swiglu());
    backend.gemm(make_gemm_group<D, C::model.mlp_width>(make_down_gemm(out)),
                 ResidualEpilogue<T>{h});
  }

  /// All steps in place, as data. `state_float_count` is the size of one block's state.
  [[nodiscard]] auto make_block_ops(Rows<T> h, Index state_float_count) const {
    constexpr LayerSpec spec = C::layer;
    const auto pass = make_layer_pass();
    return BlockOps<GemmArgsFor<B>, C::hidden, spec.key_dim, spec.value_dim,
                    std::ranges::max(spec.head_counts), C::model.mlp_width, C::branch_count,
                    spec.pooling>{.layer_norm = make_layer_norm(h),
                                  .pool = pass.make_pool_op(get_layer_input()),
                                  .input_projections = pass.make_input_gemms(get_layer_input()),
                                  .attention = pass.make_attention(),
                                  .norm_gate = pass.make_norm_gate_op(),
                                  .output_projections = pass.make_output_gemms(),
                                  .fuse = pass.make_fuse_op(h, h),
                                  .mlp_norm = make_mlp_norm(h),
                                  .gate_up_projection = make_gate_up_gemm(),
                                  .down_projection = make_down_gemm(h),
                                  .block_count = C::depth,
                                  .weights = {weights, entries.bytes},
                                  .state = std::as_bytes(std::span(state.data, state_float_count))};
  }

  [[nodiscard]] GemmArgsFor<B> make_gate_up_gemm() const {
    return {get_normalized(),
            get_matrix(entries.gate_up),
            get_gated(),
            {},
            regions.gemm_scratch.resolve(scratch)};
  }

  [[nodiscard]] SwigluEpilogue<T, C::model.mlp_width> make_swiglu() const {
    return {get_gate_up(), B::is_training};
  }

  [[nodiscard]] GemmArgsFor<B> make_down_gemm(Rows<T> out) const {
    return {get_gated(), get_matrix(entries.down), out, {}, regions.gemm_scratch.resolve(scratch)};
  }

  [[nodiscard]] LayerPass<typename C::LayerConfig, B, A> make_layer_pass() const {
    return {backend, plan, entries.layer, weights, state, regions.layer, scratch};
  }

  [[nodiscard]] auto make_layer_norm(Rows<const T> h) const {
    return make_rms_norm<C>(h, entries.layer_norm.get_floats(weights), plan.mask,
                            get_layer_input());
  }

  [[nodiscard]] auto make_mlp_norm(Rows<const T> h) const {
    return make_rms_norm<C>(h, entries.mlp_norm.get_floats(weights), plan.mask, get_normalized());
  }

  [[nodiscard]] auto get_matrix(const WeightEntry& entry) const {
    return entry.get_matrix<typename B::Matrix>(weights);
  }

  [[nodiscard]] Rows<T> get_rows(Region<T> region, int column_count = C::hidden) const {
    return {region.resolve(scratch), plan.token_count, column_count};
  }

  [[nodiscard]] Rows<T> get_layer_input() const { return get_rows(regions.layer_input); }
  [[nodiscard]] Rows<T> get_normalized() const { return get_rows(regions.normalized); }
  [[nodiscard]] Rows<T> get_gate_up() const { return get_rows(regions.gate_up, 2 * up_column<C>); }
  [[nodiscard]] Rows<T> get_gate() const { return get_gate_up().columns(0, C::model.mlp_width); }
  [[nodiscard]] Rows<T> get_up() const {
    return get_gate_up().columns(up_column<C>, C::model.mlp_width);
  }

  [[nodiscard]] Rows<T> get_gated() const {
    return B::is_training ? get_rows(regions.gated, up_column<C>).columns(0, C::model.mlp_width)
                          : get_gate();
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
