// The backward pass of a layer: each step of layer/forward.hpp, in reverse order.
#pragma once

#include <cstddef>

#include "msgla/layer/forward.hpp"
#include "msgla/ops/backward/features.hpp"
#include "msgla/ops/backward/fuse.hpp"
#include "msgla/ops/backward/norm.hpp"
#include "msgla/ops/backward/pool.hpp"
#include "msgla/ops/rows.hpp"
#include "msgla/train/weight_gradients.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// The gradients of a layer's intermediate values. All layers of a model reuse this scratch.
template <AnyLayerConfig C, TrainingBackend B>
struct LayerGradientScratch {
  using T = B::Scalar;
  using Element = B::Matrix::Element;
  static constexpr int logit_stride = round_up(C::branch_count, 8);

  struct Branch {
    Region<T> output;  // reused for the gradient of the pooled rows
    Region<T> attention_output;
    Region<T> norm_terms;
    Region<T> projected;
    Region<T> gate_logits;
    Region<T> convolved;
    Region<T> tap_terms;
    Region<Element> gate_up;  // packed as a GEMM's weight
  };

  Region<float> routing_weights;
  Region<T> logits;
  PerBranch<Branch, C::branch_count> branch{};
  Region<std::byte> attention;
  std::size_t bytes;

  LayerGradientScratch(int token_count, int sequence_count) {
    constexpr LayerSpec spec = C::layer;
    Arena<typename B::Memory> arena;
    routing_weights = arena.template allocate<float>(token_count, C::branch_count);
    logits = arena.template allocate<T>(token_count, logit_stride);
    GlaCapacity capacity{spec.value_dim};
    for (int b = 0; b < C::branch_count; ++b) {
      const ProjectionOffsets offsets = compute_projection_offsets<typename B::Memory>(spec, b);
      const int row_count = get_row_capacity(token_count, sequence_count, spec.scales[to_size(b)]);
      const auto allocate = [&](int column_count) {
        return arena.template allocate<T>(row_count, column_count);
      };
      branch[b] = {allocate(spec.hidden),
                   allocate(offsets.head_count * spec.value_dim),
                   arena.template allocate<T>(ceil_div(row_count, norm_rows_per_item),
                                              offsets.head_count * spec.value_dim),
                   allocate(offsets.width),
                   allocate(offsets.head_count * spec.key_dim),
                   allocate(spec.conv_tap_count > 0 ? offsets.g : 0),
                   arena.template allocate<T>(
                       row_count / feature_tile_rows<Training<B>> + sequence_count + 1,
                       spec.conv_tap_count * offsets.g),
                   arena.template allocate<Element>(
                       B::Matrix::get_element_count(gate_rank, offsets.head_count * spec.key_dim))};
      capacity.add(offsets.head_count, row_count, sequence_count);
    }
    attention = arena.template allocate<std::byte>(
        Training<B>::template get_gla_backward_bytes<spec.key_dim>(capacity));
    bytes = arena.bytes();
  }
};

/// It only reads the saved activations, and the held outputs and convolution history of the pass's
/// state, which must be those before the forward pass.
template <AnyLayerConfig C, TrainingBackend B>
struct LayerBackward {
  using T = B::Scalar;

  LayerPass<C, Training<B>, Chunkwise<>> pass;
  WeightGradients<B> weight_gradients;  // preferably async: no step here reads them
  const LayerGradientScratch<C, B>& regions;
  std::byte* scratch;
  PerState<float> d_state;  // must be zero; its recurrent states are overwritten

  /// `dx` may be `x` or `dy`.
  void operator()(Rows<const T> x, Rows<const T> dy, Rows<T> dx) const {
    backward_fuse(dy);
    for (int b = 0; b < N; ++b) {
      weight_gradients.backward_linear(get_entries(b).output_projection, pass.get_gated_output(b),
                                       get_d_output(b), get_d_attention_output(b));
    }
    backward_norm_gate();
    backward_attention();
    pass.backend.join();  // before the output's gradient is reused
    backward_gates();
    if constexpr (has_features(spec)) backward_features();
    add_norm_gradients();
    backward_router(x, dx);
    for (int b = 0; b < N; ++b) {
      weight_gradients.backward_linear(get_entries(b).input_projection, pass.get_input(b, x),
                                       get_d_projected(b), get_d_output(b));
    }
    pass.backend.join();
    backward_pool(dx);
  }

  /// The gradients of branch b that GEMMs read in all rows, but that ops write only in used rows.
  [[nodiscard]] PerBranch<Rows<T>, 3> get_sparse_rows(int b) const {
    return {{get_d_output(b), get_d_projected(b), get_d_gate(b)}};
  }

 private:
  static constexpr LayerSpec spec = C::layer;
  static constexpr int N = C::branch_count;
  static constexpr int D = spec.hidden;
  static constexpr int DK = spec.key_dim;
  static constexpr int DV = spec.value_dim;
  static constexpr int tap_count = spec.conv_tap_count;

  void backward_fuse(Rows<const T> dy) const {
    fuse_backward<D>(pass.backend, pass.plan, pass.make_held_branches(), pass.get_logits(),
                     {regions.routing_weights.resolve(scratch), pass.plan.token_count, N}, dy,
                     make_per_branch<N>([&](int b) { return get_d_output(b); }), get_d_logits());
  }

  void backward_norm_gate() const {
    using Backward = NormGateBackward<T, DV, N>;
    const auto branches = make_per_branch<N>([&](int b) {
      return typename Backward::Branch{
          get_d_attention_output(b),
          get_d_projected(b).columns(pass.get_offsets(b).g, get_d_attention_output(b).cols),
          get_norm_terms(b)};
    });
    pass.backend.run(Backward{pass.make_norm_gate_op(), branches});
  }

  void add_norm_gradients() const {
    for (int b = 0; b < N; ++b) {
      const Rows<T> terms = get_norm_terms(b);
      weight_gradients.add_row_sum(get_entries(b).norm,
                                   {terms.data, terms.rows * pass.get_offsets(b).head_count, DV});
    }
  }

  void backward_attention() const {
    const auto attention = pass.make_attention();
    const auto gradients = make_per_branch<N>([&](int b) {
      const ProjectionOffsets offsets = pass.get_offsets(b);
      const Rows<T> qkv = get_d_features(b);
      const int key_width = offsets.head_count * DK;
      return GlaGradients<T>{.d_out = get_d_attention_output(b),
                             .d_state = d_state + pass.get_state_offsets(b).recurrent_state,
                             .dq = qkv.columns(offsets.q, key_width),
                             .dk = qkv.columns(offsets.k, key_width),
                             .dv = qkv.columns(offsets.v, get_d_attention_output(b).cols),
                             .d_gate = get_d_gate(b)};
    });
    // Not in backward_gates: a GPU's GEMM may read its weights while the preceding kernel runs.
    for (int b = 0; b < N; ++b) {
      pass.backend.pack(attention.branch[b].gate.up, regions.branch[b].gate_up.resolve(scratch));
    }
    pass.backend.attend_backward(attention, gradients, regions.attention.resolve(scratch));
  }

  /// From the gradient of the gate's logits to those of its latent and its weights.
  void backward_gates() const {
    const auto attention = pass.make_attention();
    const auto gemms = make_per_branch<N>([&](int b) {
      const LowRankGate<T>& gate = attention.branch[b].gate;
      auto* packed_up = regions.branch[b].gate_up.resolve(scratch);
      weight_gradients.add(get_entries(b).gate_up, gate.latent, get_d_gate(b));
      weight_gradients.add_row_sum(get_entries(b).gate_bias, get_d_gate(b));
      return GemmArgsFor<B>{get_d_gate(b),
                            {packed_up, gate_rank, static_cast<int>(gate.up.cols)},
                            get_d_projected(b).columns(pass.get_offsets(b).latent, gate_rank)};
    });
    pass.backend.gemm(gemms, IdentityEpilogue{});
  }

  void backward_features() const {
    using Forward = decltype(pass.make_feature_op());
    const Forward op = pass.make_feature_op();
    pass.backend.run(FeaturesBackward<Forward, N>{
        op, make_per_branch<N>([&](int b) { return get_d_features(b); })});
    if constexpr (tap_count > 0) {
      using Backward = ConvBackward<Forward, N>;
      const auto branches = make_per_branch<N>([&](int b) {
        const Rows<T> tap_terms{regions.branch[b].tap_terms.resolve(scratch), op.get_range_count(b),
                                tap_count * pass.get_offsets(b).g};
        return typename Backward::Branch{get_d_features(b), get_d_projected(b), tap_terms};
      });
      pass.backend.run(Backward{op, branches});
      for (int b = 0; b < N; ++b) {
        weight_gradients.add_row_sum(get_entries(b).taps, branches[b].tap_terms);
      }
    }
  }

  void backward_router(Rows<const T> x, Rows<T> masked_x) const {
    if (get_d_logits().data == nullptr) return;
    if (pass.plan.mask.bytes != nullptr) {  // a GEMM would read the padding
      pass.backend.run(CopyRows<T, D>{x, masked_x, pass.plan.mask});
      x = masked_x;
    }
    weight_gradients.add(pass.entries.router, get_d_logits(), x);
    weight_gradients.add_row_sum(pass.entries.router_bias, get_d_logits());
  }

  void backward_pool(Rows<T> dx) const {
    const auto d_pooled = make_per_branch<N>([&](int b) { return Rows<const T>{get_d_output(b)}; });
    pass.backend.run(PoolBackward<T, D, N, C::layer.pooling>{
        pass.plan, d_pooled, get_d_logits(), pass.entries.router.get_floats(pass.weights), dx});
  }

  [[nodiscard]] const auto& get_entries(int b) const { return pass.entries.branch[b]; }

  [[nodiscard]] Rows<T> get_rows(int b, Region<T> region, int column_count) const {
    return {region.resolve(scratch), pass.plan.branch[b].row_count, column_count};
  }

  [[nodiscard]] Rows<T> get_d_logits() const {
    if (pass.get_logits().data == nullptr) return {};
    return {regions.logits.resolve(scratch), pass.plan.token_count, N, regions.logit_stride};
  }

  [[nodiscard]] Rows<T> get_d_output(int b) const {
    return get_rows(b, regions.branch[b].output, D);
  }

  [[nodiscard]] Rows<T> get_d_attention_output(int b) const {
    return get_rows(b, regions.branch[b].attention_output, pass.get_offsets(b).head_count * DV);
  }

  [[nodiscard]] Rows<T> get_d_projected(int b) const {
    return get_rows(b, regions.branch[b].projected, pass.get_offsets(b).width);
  }

  [[nodiscard]] Rows<T> get_d_gate(int b) const {
    return get_rows(b, regions.branch[b].gate_logits, pass.get_offsets(b).head_count * DK);
  }

  [[nodiscard]] Rows<T> get_norm_terms(int b) const {
    return {regions.branch[b].norm_terms.resolve(scratch),
            ceil_div(pass.plan.branch[b].row_count, norm_rows_per_item),
            pass.get_offsets(b).head_count * DV};
  }

  [[nodiscard]] Rows<T> get_d_features(int b) const {
    return tap_count > 0 ? get_rows(b, regions.branch[b].convolved, pass.get_offsets(b).g)
                         : get_d_projected(b);
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
