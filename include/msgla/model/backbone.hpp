// The decoder blocks of a model. Stack and LanguageModel add their input and output ops.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "msgla/layer/probe.hpp"
#include "msgla/layer/state.hpp"
#include "msgla/model/block.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// The residual rows that a call reads: all, or each sequence's last unmasked one. The latter
/// takes no observer.
enum class OutputRows { all, last };

template <AnyModelConfig C, Backend B, Algorithm A, int MaxBatchTokens, bool OwnsScratch = true>
class Backbone {
  static_assert(MaxBatchTokens > 0, "msgla: MaxBatchTokens must be at least 1");

  using T = B::Scalar;
  using Matrix = B::Matrix;
  using MicroBatchPlan = Plan<C::branch_count>;

  static constexpr ModelScratch<C, B, A, MaxBatchTokens> regions{Arena<typename B::Memory>{}};
  static constexpr WeightLayout<C, B> entries = weight_layout<C, B>;

 public:
  using StatesView = msgla::StatesView<C, B>;
  static constexpr std::size_t scratch_bytes = regions.bytes;

  Backbone(WeightsView<C, B> weights, B backend)
      : weights_(weights), backend_(std::move(backend)) {}

  Backbone(WeightsView<C, B> weights, std::span<std::byte> scratch)
      : scratch_(scratch), weights_(weights) {}

  /// The same blocks on the SingleToken backend, in the first bytes of this scratch.
  [[nodiscard]] auto make_single_token_view() {
    using View = Backbone<C, SingleToken<B, C>, Recurrent, 1, false>;
    static_assert(View::scratch_bytes <= scratch_bytes);
    return View({weights_.data}, {scratch_.data(), View::scratch_bytes});
  }

  /// For each micro-batch: `write_input(micro_batch, h)` fills the residual rows, all blocks run,
  /// and `read_output(micro_batch, plan, h)` consumes them. `observe` gets a Probe after each
  /// block.
  template <OutputRows Output = OutputRows::all, class WriteInput, class ReadOutput, class Observer>
  void run(StatesView states, const Sequences& sequences, WriteInput write_input,
           ReadOutput read_output, Observer observe) {
    const auto run_micro_batch = [&](const MicroBatch& micro_batch, const MicroBatchPlan& plan) {
      const Rows<T> h = get_rows(regions.residual, micro_batch.token_count);
      if (micro_batch.token_count > 0) {
        write_input(micro_batch, h);
        run_blocks<Output>(micro_batch, plan, states, h, observe);
      }
      read_output(micro_batch, plan, h);
    };
    for_each_plan(backend_, sequences, states.get_cursors(), MaxBatchTokens, regions.block.layer,
                  scratch_.data(), run_micro_batch);
  }

  [[nodiscard]] auto make_final_norm(Rows<const T> h, Mask mask, Rows<T> out) const {
    return make_rms_norm<C>(h, entries.norm.get_floats(weights_.data), mask, out);
  }

  [[nodiscard]] static auto make_residual_store(StatesView states, const MicroBatchPlan& plan,
                                                Rows<const T> h) {
    return StoreLastResiduals<T, C::hidden>{{plan.branch[0].segments, 1, plan.sequence_count},
                                            plan.mask,
                                            h,
                                            states.get_generation_states()};
  }

  /// out = RMSNorm(h), which may be in place. A language model's states keep their last row of `h`.
  void apply_final_norm(StatesView states, const MicroBatchPlan& plan, Rows<const T> h,
                        Rows<T> out) {
    if constexpr (AnyLanguageModelConfig<C>) {
      backend_.run_in_order(plan, make_residual_store(states, plan, h),
                            make_final_norm(h, plan.mask, out));
    } else {
      backend_.run(make_final_norm(h, plan.mask, out));
    }
  }

  void project_input(Rows<const T> x, Mask mask, Rows<T> h) {
    apply_linear(backend_, entries.input_projection.resolve(weights_.data), x, h, mask);
  }

  void project_output(Rows<const T> h, Mask mask, Rows<T> y) {
    apply_linear(backend_, entries.output_projection.resolve(weights_.data), h, y, mask,
                 regions.block.gemm_scratch.resolve(scratch_.data()));
  }

  void apply_head(Rows<const T> h, Rows<float> logits) {
    if constexpr (B::has_fp8) {
      apply_head_in_fp8<C>(backend_, entries.head, weights_.data, h, logits,
                           regions.block.normalized.resolve(scratch_.data()));
    } else {
      multiply(backend_, h, get_matrix(entries.head, weights_.data), logits,
               regions.block.gemm_scratch.resolve(scratch_.data()));
    }
  }

  [[nodiscard]] Matrix get_embeddings() const {
    return get_matrix(entries.embeddings, weights_.data);
  }
  [[nodiscard]] Rows<T> get_last_rows(int sequence_count) {
    return get_rows(regions.last_rows, sequence_count);
  }
  [[nodiscard]] B& backend() { return backend_; }

 private:
  template <OutputRows Output, class Observer>
  void run_blocks(const MicroBatch& micro_batch, const MicroBatchPlan& plan, StatesView states,
                  Rows<T> h, Observer& observe) {
    if constexpr (B::has_decode_megakernel && !has_features(C::layer) &&
                  std::same_as<Observer, NoOpCallback>) {
      if (plan.token_count == 1 && plan.sequence_count == 1 &&
          backend_.try_run_blocks(
              make_block_pass(0, plan, states).make_block_ops(h, StatesView::layer_float_count))) {
        return;
      }
    }
    for (int i = 0; i < C::depth; ++i) {
      const BlockPass<C, B, A> block = make_block_pass(i, plan, states);
      if constexpr (Output == OutputRows::last) {
        if (i + 1 == C::depth && 2 * plan.sequence_count <= plan.token_count) {
          return block.run_for_last_rows(h);
        }
      }
      block(h, h, h);
      observe(Probe{block.make_layer_pass(), i, micro_batch.first_token});
    }
  }

  BlockPass<C, B, A> make_block_pass(int index, const MicroBatchPlan& plan, StatesView states) {
    const std::byte* weights = weights_.data + entries.get_block_offset(index);
    return {backend_,      plan,           entries.block, weights, states.get_layer_state(index),
            regions.block, scratch_.data()};
  }

  static Matrix get_matrix(const WeightEntry& entry, const std::byte* weights) {
    return entry.get_matrix<Matrix>(weights);
  }

  Rows<T> get_rows(Region<T> region, int row_count) {
    return {region.resolve(scratch_.data()), row_count, C::hidden};
  }

  std::conditional_t<OwnsScratch, Storage<scratch_bytes, typename B::Memory>, std::span<std::byte>>
      scratch_;
  WeightsView<C, B> weights_;
  B backend_;
};

}  // namespace msgla::inline MSGLA_ABI::detail
