// Pooling, causal hold and fusion as a standalone module, on the layer's ops.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "msgla/core/config.hpp"
#include "msgla/ops/backend.hpp"
#include "msgla/ops/fuse.hpp"
#include "msgla/ops/pool.hpp"

namespace msgla::inline MSGLA_ABI {

/// The pooled rows of one branch, as an argument of `Gla::forward`.
struct PooledRows {
  detail::Plan<1> plan;
  int state_count;
};

/// Tracks each sequence's position in the pooling windows of each scale of `C`, of which it uses
/// only `Hidden`, `Scales` and the pooling mode. `advance` plans some tokens, and the other calls
/// operate on those. Each of `pool` and `hold` or `fuse` that is used at all must be called once
/// per `advance`: they keep rows between calls, so repeating or skipping one is an error.
template <AnyLayerConfig C, Backend B = Cpu>
class Schedule {
  static constexpr int N = C::branch_count;
  static constexpr int D = C::hidden;

 public:
  using Scalar = B::Scalar;
  template <class T>
  using PerScale = std::array<Rows<T>, detail::to_size(N)>;

  /// For at most `max_tokens` tokens per `advance`, and `state_count` independent sequences.
  explicit Schedule(int max_tokens, int state_count = 1, B backend = {})
      : max_tokens_(detail::check_positive("Schedule: max_tokens", max_tokens)),
        state_count_(detail::check_positive("Schedule: state_count", state_count)),
        layout_(arena_, C::layer.scales, max_tokens, state_count),
        tables_(arena_.bytes()),
        cursors_(std::size_t{N} * detail::to_size(state_count)),
        state_rows_(std::size_t{state_float_count} * detail::to_size(state_count)),
        backend_(std::move(backend)) {}

  Schedule(const Schedule&) = delete;
  Schedule(Schedule&&) noexcept = default;
  Schedule& operator=(const Schedule&) = delete;
  Schedule& operator=(Schedule&&) noexcept = default;
  ~Schedule() = default;

  /// Plans the next `token_count` tokens. `batch.mask` must stay valid until the next call.
  void advance(Index token_count, const Batch& batch = {}) {
    if (token_count < 0 || token_count > max_tokens_) {
      detail::fail("Schedule: token_count must be in [0, ", max_tokens_, "], got ", token_count);
    }
    [[maybe_unused]] const auto guard = backend_.enter();
    const detail::Sequences sequences =
        detail::check_batch(backend_, batch, token_count, state_count_);
    const detail::MicroBatch micro_batch = detail::MicroBatch::from_sequences(sequences);
    plan_ = layout_.make_empty_plan(tables_.data(), micro_batch);
    backend_.plan(micro_batch, {cursors_.data(), N}, plan_);
    if (token_count > 0) ++advance_count_;
  }

  /// Resets all sequences to their initial state.
  void reset() {
    backend_.zero(cursors_.data(), cursors_.span().size_bytes());
    backend_.zero(state_rows_.data(), state_rows_.span().size_bytes());
    plan_ = {};
    advance_count_ = pool_count_ = 0;
    hold_counts_ = {};
  }

  /// The upper bound of `rows(branch)`.
  [[nodiscard]] int max_rows(int branch) const {
    return detail::get_row_capacity(max_tokens_, state_count_,
                                    C::layer.scales[detail::to_size(validate_branch(branch))]);
  }

  /// The row count of the pooled matrices of `branch`. On the CPU these are the completed windows,
  /// one sequence after the other. A device reserves ceil(tokens / scale) rows per sequence, and
  /// neither writes nor reads those that the sequence does not fill.
  [[nodiscard]] int rows(int branch) const {
    return plan_.branch[validate_branch(branch)].row_count;
  }

  [[nodiscard]] PooledRows pooled_rows(int branch) const {
    return {get_branch_plan(branch), state_count_};
  }

  /// Pools the unmasked tokens of `x`, [tokens, hidden], into pooled[b], [rows(b), hidden]: one row
  /// per completed window.
  void pool(Rows<const Scalar> x, const PerScale<Scalar>& pooled) {
    detail::check_rows(backend_, "x", x, plan_.token_count, D);
    const auto branches = detail::make_per_branch<N>([&](int b) {
      detail::check_rows(backend_, "a pooled matrix", pooled[detail::to_size(b)], rows(b), D);
      if (detail::overlaps<Scalar>(x, pooled[detail::to_size(b)]))
        detail::fail("a pooled matrix overlaps x");
      return detail::PoolBranch<Scalar>{pooled[detail::to_size(b)], get_state_row(b), true};
    });
    if (std::ranges::max(C::layer.scales) > 1) check_call_count("pool", pool_count_);
    [[maybe_unused]] const auto guard = backend_.enter();
    backend_.run(detail::Pool<Scalar, D, N, C::layer.pooling>{plan_, x, branches, {}});
    if (plan_.token_count > 0) pool_count_ = advance_count_;
  }

  /// Writes to `out`, [tokens, hidden], the row of `y`, [rows(branch), hidden], whose window
  /// completed last; 0 before the first window, and for a masked token.
  void hold(int branch, Rows<const Scalar> y, Rows<Scalar> out) {
    const detail::Plan<1> plan = get_branch_plan(branch);
    run_fuse<1>(plan, {{make_held_branch(branch, y, out)}}, {}, out);
    if (plan_.token_count > 0) hold_counts_[detail::to_size(branch)] = advance_count_;
  }

  /// Holds each y[b], [rows(b), hidden], and writes their sum to `out`, [tokens, hidden], weighted
  /// by softmax(logits), [tokens, branches]. Without logits the weights are equal.
  void fuse(const PerScale<const Scalar>& y, Rows<const float> logits, Rows<Scalar> out) {
    if (logits.data != nullptr) check_logits("logits", logits);
    run_fuse<N>(plan_, detail::make_per_branch<N>([&](int b) {
                  return make_held_branch(b, y[detail::to_size(b)], out);
                }),
                logits, out);
    if (plan_.token_count > 0) hold_counts_.fill(advance_count_);
  }

  void fuse(const PerScale<const Scalar>& y, Rows<Scalar> out) { fuse(y, {}, out); }

 protected:
  static constexpr int state_float_count = 2 * N * D;  // pending sums, then held outputs

  static int validate_branch(int branch) {
    detail::check_branch(branch, N);
    return branch;
  }

  /// `call_count` is the number of calls to `advance` that `name` has followed.
  void check_call_count(const char* name, Index call_count) const {
    if (plan_.token_count == 0 || call_count + 1 == advance_count_) return;
    detail::fail("Schedule: ", name, " must be called once per advance, but this is call ",
                 call_count + 1, " after advance ", advance_count_);
  }

  void check_logits(const char* name, Rows<const float> logits) const {
    detail::check_shape(name, logits, plan_.token_count, N);
    backend_.check_access(name, logits.columns(0, 1));
  }

  [[nodiscard]] detail::Plan<1> get_branch_plan(int branch) const {
    return {plan_.token_count,
            plan_.sequence_count,
            plan_.max_sequence_length,
            plan_.mask,
            {{plan_.branch[validate_branch(branch)]}}};
  }

  detail::PerState<float> get_state_row(int row) {
    return {state_rows_.data() + Index{row} * D, state_float_count};
  }

  detail::HeldBranch<Scalar> make_held_branch(int branch, Rows<const Scalar> y,
                                              Rows<const Scalar> out) {
    detail::check_rows(backend_, "a branch's output", y, rows(branch), D);
    if (detail::overlaps(y, out)) detail::fail("out overlaps a branch's output");
    if (C::layer.scales[detail::to_size(branch)] > 1)
      check_call_count("hold or fuse", hold_counts_[detail::to_size(branch)]);
    return {y, get_state_row(N + branch)};
  }

  template <int BranchCount>
  void run_fuse(const detail::Plan<BranchCount>& plan,
                const detail::PerBranch<detail::HeldBranch<Scalar>, BranchCount>& branches,
                Rows<const float> logits, Rows<Scalar> out) {
    detail::check_rows(backend_, "out", out, plan_.token_count, D);
    [[maybe_unused]] const auto guard = backend_.enter();
    detail::hold_and_fuse(backend_,
                          detail::Fuse<Scalar, D, BranchCount>{plan, branches, logits, out});
  }

  int max_tokens_;
  int state_count_;
  detail::Arena<typename B::Memory> arena_;
  detail::PlanLayout<N> layout_;
  BufferOn<B, std::byte> tables_;
  BufferOn<B, detail::PoolingCursor> cursors_;
  BufferOn<B, float> state_rows_;
  detail::Plan<N> plan_{};
  Index advance_count_ = 0;  // since the last reset, without those of 0 tokens
  Index pool_count_ = 0;
  std::array<Index, detail::to_size(N)> hold_counts_{};
  B backend_;
};

}  // namespace msgla::inline MSGLA_ABI
