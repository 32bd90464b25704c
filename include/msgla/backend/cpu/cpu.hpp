// The CPU backend: SIMD kernels, on the calling thread unless it is given more.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <string_view>

#include "msgla/backend/cpu/gemm/grouped_gemm.hpp"
#include "msgla/backend/cpu/gla/forward.hpp"
#include "msgla/backend/cpu/simd/denormals.hpp"
#include "msgla/backend/cpu/simd/thread_group.hpp"
#include "msgla/backend/cpu/single_token.hpp"
#include "msgla/backend/cpu/task_scheduler.hpp"
#include "msgla/ops/backend.hpp"
#include "msgla/ops/segment_planner.hpp"

namespace msgla::inline MSGLA_ABI {

/// The large matrices are held in format `F`. All else is fp32: rows, states, gates and the router.
template <WeightFormat F>
class BasicCpu {
 public:
  using Scalar = float;
  using Memory = HostMemory;
  using Matrix = detail::cpu::PackedMatrix<F>;
  using GateMatrix = detail::cpu::PackedMatrix<WeightFormat::f32>;

  constexpr BasicCpu() = default;

  /// Runs large calls on the threads of `executor`. Results do not depend on the thread count.
  template <Executor E>
  explicit BasicCpu(E& executor) : scheduler_(executor) {}

  // The rest is the Backend concept.

  static constexpr bool is_training = false;
  static constexpr bool has_decode_megakernel = false;
  static constexpr bool has_fp8 = false;
  static constexpr bool fuses_norm_gate = false;
  static constexpr int max_sequence_count = 32;
  static constexpr int steps_per_wait = 1;

  /// Wide layers need many rows to amortize reading their weights; narrow ones fit the cache.
  template <Algorithm A>
  static constexpr int get_max_batch_tokens(int hidden, A /*algorithm*/) {
    if (std::same_as<A, Recurrent>) return 12;
    if (hidden <= 256) return 192;
    return Matrix::is_integer ? 288 : 576;
  }

  template <int DK, Algorithm A>
  static constexpr std::size_t get_gla_scratch_bytes(detail::GlaCapacity /*capacity*/,
                                                     A /*algorithm*/) {
    if constexpr (!std::same_as<A, Recurrent>) {
      static_assert(A::chunk_size >= 0 && A::chunk_size <= 64 && A::chunk_size % 4 == 0,
                    "msgla: a CPU chunk is a multiple of 4 tokens, at most 64");
    }
    return 0;
  }

  static void zero(void* destination, std::size_t bytes) { Memory::zero(destination, bytes); }
  static void copy(void* destination, const void* source, std::size_t bytes) {
    Memory::copy(destination, source, bytes);
  }
  static void wait() {}
  static detail::cpu::FlushDenormals enter() { return {}; }

  static auto capture_calls(std::invocable auto calls) { return calls; }

  template <class T>
  static void check_access(std::string_view /*name*/, Rows<T> /*view*/) {}

  template <int N>
  MSGLA_NOINLINE static void plan(const detail::MicroBatch& micro_batch,
                                  detail::PerState<detail::PoolingCursor> cursors,
                                  detail::Plan<N>& plan) {
    for (int i = 0; i < micro_batch.sequence_count; ++i) {
      const detail::SequenceSlice sequence = micro_batch.get_sequence(i);
      for (int b = 0; b < N; ++b) {
        detail::BranchPlan& branch = plan.branch[b];
        branch.row_count +=
            detail::SegmentPlanner(branch, plan.mask, i, sequence, branch.row_count)
                .run(ThreadGroup{}, branch.scale > 1 ? cursors[sequence.state_index] + b : nullptr);
      }
    }
  }

  template <detail::RowwiseOp Op>
  void run(const Op& op) const {
    scheduler_.for_each_item(op.get_item_count(), Op::width,
                             [&](int item) { op(ThreadGroup{}, item); });
  }

  /// By rows: for a narrow head, finding it from an item index would cost as much as its norm.
  template <int DV, int N>
  void run(const detail::NormGate<float, DV, N>& op) const {
    int row_count = 0;
    for (const auto& branch : op.branch) row_count += static_cast<int>(branch.o.rows);
    scheduler_.for_each_item(row_count, op.branch[0].head_count * DV, [&](int row) {
      int b = 0;
      while (b + 1 < N && row >= op.branch[b].o.rows)
        row -= static_cast<int>(op.branch[b++].o.rows);
      const detail::NormGateBranch<float> branch = op.branch[b];
      for (int head = 0; head < branch.head_count; ++head) {
        op.run_head(ThreadGroup{}, branch, {b, row, head * DV});
      }
    });
  }

  template <int N>
  void run_in_order(const detail::Plan<N>& /*plan*/, const detail::RowwiseOp auto&... ops) const {
    (run(ops), ...);
  }

  /// A linear epilogue's addend initializes the accumulators. Any other epilogue runs unfused, as
  /// the two rows of a pair are in different panels.
  template <class Args, int N, detail::Epilogue E>
  void gemm(const detail::GemmGroup<Args, N>& gemms, const E& epilogue) const {
    if constexpr (E::is_linear) {
      detail::cpu::run_gemms(scheduler_, std::span<const Args>(gemms.values),
                             detail::get_addend<float>(epilogue));
    } else {
      detail::gemm_unfused(*this, gemms, epilogue);
    }
  }

  template <int DK, int DV, class Gate, int N, Algorithm A>
  void attend(const detail::Attention<float, DK, DV, Gate, N>& attention, A /*algorithm*/) const {
    const int sequence_count = attention.plan.sequence_count;
    Work work = 0;
    for (int b = 0; b < N; ++b) {
      work +=
          Work{attention.plan.branch[b].row_count} * attention.branch[b].head_count * DK * DV * 4;
    }
    scheduler_.parallel_for(attention.count_heads() * sequence_count, work, [&](int task) {
      int head = task / sequence_count;
      const int b = attention.find_branch(head);
      detail::cpu::attend_head<DK, DV, get_chunk_size<A, DK, DV>()>(
          attention.branch[b], attention.plan.branch[b].segments[task % sequence_count], head,
          attention.scale);
    });
  }

 protected:
  [[nodiscard]] const detail::cpu::TaskScheduler& get_scheduler() const { return scheduler_; }

 private:
  using ThreadGroup = detail::cpu::ThreadGroup;
  using Work = detail::cpu::Work;

  /// 0 for no chunks. By default a small state has none, as their operands would cost more.
  template <class A, int DK, int DV>
  static constexpr int get_chunk_size() {
    if constexpr (std::same_as<A, Recurrent>) {
      return 0;
    } else {
      if (A::chunk_size > 0) return A::chunk_size;
      return DK * DV <= 128 ? 0 : 16;
    }
  }

  detail::cpu::TaskScheduler scheduler_;
};

using CpuBf16 = BasicCpu<WeightFormat::bf16>;
using CpuBf16Dot = BasicCpu<WeightFormat::bf16_dot>;
using CpuInt8 = BasicCpu<WeightFormat::int8>;
using CpuInt4 = BasicCpu<WeightFormat::int4>;

}  // namespace msgla::inline MSGLA_ABI
