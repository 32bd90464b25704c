// The CPU backend for one unmasked token of one sequence.
//
// Its caller inlines the whole pass into one function. All shapes, offsets and item indices are
// then constants, and of the plan only one flag per branch remains: whether its window completes.
#pragma once

#include <utility>

#include "msgla/backend/cpu/gemm/gemv.hpp"
#include "msgla/backend/cpu/gla/forward.hpp"
#include "msgla/backend/cpu/simd/thread_group.hpp"
#include "msgla/core/config.hpp"
#include "msgla/ops/backend.hpp"
#include "msgla/ops/fuse.hpp"
#include "msgla/ops/pool.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// In a larger model, dispatch is negligible and a GEMM may be large enough for several threads.
template <AnyConfig C>
constexpr bool is_small_config() {
  const LayerSpec& spec = C::layer;
  // NOLINTNEXTLINE(misc-const-correctness): a model adds to it
  Index row_count = Index{spec.count_heads()} * (2 * spec.key_dim + 3 * spec.value_dim);
  if constexpr (AnyModelConfig<C>) {
    row_count += Index{3} * C::model.mlp_width + C::model.input_size + C::model.output_size;
  }
  // The weights of a block, Inputs and Outputs. Dispatch costs more in firmware.
  return row_count * C::hidden <= (has_heap ? 1 << 17 : 1 << 18);
}

template <WeightFormat F, AnyConfig C>
  requires(is_small_config<C>())
class MSGLA_FLATTENED_CLASS SingleToken<BasicCpu<F>, C> : public BasicCpu<F> {
 public:
  /// Advances the cursors. A branch is active, with one row, if the token completes its window.
  template <int N>
  void plan(const MicroBatch& /*micro_batch*/, PerState<PoolingCursor> cursors, Plan<N>& plan) {
    for_each_index<N>([&](auto b) {
      constexpr int scale = C::layer.scales[b];
      bool completes_row = true;  // NOLINT(misc-const-correctness): only at scale 1
      if constexpr (scale > 1) {
        PoolingCursor& cursor = cursors[0][b];
        pending_token_counts_[b] = cursor.token_count;
        completes_row = cursor.window_offset + 1 == scale;
        cursor = completes_row ? PoolingCursor{0, 0}
                               : PoolingCursor{cursor.window_offset + 1, cursor.token_count + 1};
      }
      plan.branch[b] = {scale, completes_row ? 1 : 0, const_cast<Segment*>(&active_segment),
                        const_cast<TokenMapEntry*>(&active_entry)};
    });
  }

  /// An op with a plan has one item per branch, which has no effect on an inactive one. Any other
  /// op has one item.
  template <RowwiseOp Op>
  static void run(const Op& op) {
    if constexpr (requires { op.plan; }) {
      for_each_active_branch(op.plan, [&](auto b) { op(cpu::ThreadGroup{}, b); });
    } else {
      op(cpu::ThreadGroup{}, 0);
    }
  }

  template <class First, class Second>
  static void run(const ChainedOps<First, Second>& op) {
    run(op.first);
    run(op.second);
  }

  template <int D, int N, Pooling P>
  void run(const Pool<float, D, N, P>& op) const {
    op.run_single_token(cpu::ThreadGroup{}, pending_token_counts_);
  }

  template <int D, int N>
  static void run(const Fuse<float, D, N>& op) {
    const auto source_rows = make_per_branch<N>(
        [&](int b) { return op.plan.branch[b].row_count > 0 ? 0 : encode_held_row(0); });
    op.accumulate(cpu::ThreadGroup{}, 0,
                  {source_rows, compute_routing_weights<N, cpu::ThreadGroup>(op.logits, {}, 0)});
  }

  template <int DV, int N>
  static void run(const NormGate<float, DV, N>& op) {
    for_each_index<N>([&](auto b) {
      if (op.branch[b].o.rows == 0) return;
      for (int head = 0; head < C::layer.head_counts[b]; ++head) {
        op.run_head(cpu::ThreadGroup{}, op.branch[b], {b, 0, head * DV});
      }
    });
  }

  template <int N>
  void run_in_order(const Plan<N>& /*plan*/, const RowwiseOp auto&... ops) const {
    (run(ops), ...);
  }

  template <class Args, int N, class GetShape, Epilogue E>
  void gemm(const ShapedGemmGroup<Args, N, GetShape>& gemms, const E& epilogue) const {
    if constexpr (E::is_linear) {
      for_each_index<N>([&](auto b) {
        constexpr MatrixShape shape = GetShape{}(b);
        const Args& args = gemms[b];
        if (args.x.rows == 0) return;
        cpu::Gemv<decltype(args.weight)::format, shape.rows, shape.cols>::run(
            args.weight.data, args.x.data, get_addend<float>(epilogue).data, args.y.data);
      });
    } else {
      gemm_unfused(*this, gemms, epilogue);
    }
  }

  using BasicCpu<F>::gemm;  // for a group without shapes

  /// Each stage covers all branches, whose dependency chains then overlap. The narrow heads of a
  /// branch share the vectors of their decays.
  template <int DK, int DV, class Gate, int N, Algorithm A>
  static void attend(const Attention<float, DK, DV, Gate, N>& attention, A /*algorithm*/) {
    alignas(64) float decays[to_size(N)][to_size(std::ranges::max(C::layer.head_counts) * DK)];
    const auto for_each_key_vector = [&](auto visit) {
      for_each_active_branch(attention.plan, [&](auto b) {
        cpu::ThreadGroup::for_each_column(
            ColumnCount<C::layer.head_counts[b] * DK>{},
            [&](auto columns) { visit(columns, attention.branch[b].gate, decays[b]); });
      });
    };
    for_each_key_vector([](auto columns, const Gate& gate, float* row) {
      columns.store(row, gate.template load_input<cpu::gate_accumulator_count>(columns, 0, 0));
    });
    for_each_key_vector([](auto columns, const Gate& gate, float* row) {
      columns.store(row, gate.to_decay(columns.load(row)));
    });
    for_each_active_branch(attention.plan, [&](auto b) {
      for (int head = 0; head < C::layer.head_counts[b]; ++head) {
        cpu::for_each_key_tile<DK, DV>(
            attention.branch[b], 0, head, attention.scale,
            [&](const auto& key_tile) { key_tile.step(0, decays[b] + key_tile.gate_column); });
      }
    });
  }

 private:
  // The tables of an active branch. Pool and Fuse, which also access the others, read no table.
  static constexpr Segment active_segment{{0, 0, 1}, 0, 1, 0, 0};
  static constexpr TokenMapEntry active_entry{0, 0, 0, 0};

  /// Calls visit(Constant<0>) to visit(Constant<Count - 1>).
  template <int Count, class Visit>
  static void for_each_index(Visit visit) {
    [&]<int... I>(std::integer_sequence<int, I...>) {
      (visit(cpu::Constant<I>{}), ...);
    }(std::make_integer_sequence<int, Count>{});
  }

  template <int N, class Visit>
  static void for_each_active_branch(const Plan<N>& plan, Visit visit) {
    for_each_index<N>([&](auto b) {
      if (plan.branch[b].row_count > 0) visit(b);
    });
  }

  PerBranch<int, C::branch_count> pending_token_counts_{};
};

}  // namespace msgla::inline MSGLA_ABI::detail
