// Partitions a group of GEMMs among threads, by panels of the weights.
#pragma once

#include <algorithm>
#include <span>

#include "msgla/backend/cpu/gemm/gemm.hpp"
#include "msgla/backend/cpu/task_scheduler.hpp"
#include "msgla/ops/gemm.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

template <WeightFormat F>
using CpuGemmArgs = GemmArgs<PackedMatrix<F>, float>;

/// x as the weights' format reads it: if it quantizes them, in the GEMM's scratch.
template <WeightFormat F, class Input = PackedMatrix<F>::Input>
auto get_inputs(const CpuGemmArgs<F>& gemm) {
  if constexpr (PackedMatrix<F>::quantizes_inputs) {
    return Rows<Input>{Region<Input>{}.resolve(gemm.scratch), gemm.x.rows,
                       PackedMatrix<F>::get_input_width(gemm.x.cols)};
  } else {
    return gemm.x;
  }
}

/// y = addend + x W^T for each GEMM. `addend` may be null, or y.
template <WeightFormat F>
void run_gemms(const TaskScheduler& scheduler, std::span<const CpuGemmArgs<F>> gemms,
               Rows<const float> addend) {
  // A panel costs K times M; reading it costs about as much as eight rows.
  const auto get_panel_work = [](const CpuGemmArgs<F>& gemm) {
    return gemm.x.rows > 0 ? Work{panel_width} * gemm.weight.cols * (gemm.x.rows + 8) : 0;
  };
  const auto get_work = [&](const CpuGemmArgs<F>& gemm) {
    return ceil_div(gemm.weight.rows, panel_width) * get_panel_work(gemm);
  };
  Work total_work = 0;
  for (const CpuGemmArgs<F>& gemm : gemms) {
    total_work += get_work(gemm);
    if constexpr (PackedMatrix<F>::quantizes_inputs) {
      scheduler.for_each_item(static_cast<int>(gemm.x.rows), gemm.weight.cols, [&](int row) {
        gemm.weight.quantize_inputs(gemm.x[row], gemm.weight.cols, get_inputs(gemm)[row]);
      });
    }
  }
  // Each task takes the adjacent panels that start in its partition of the work.
  const int task_count = scheduler.choose_task_count(total_work);
  scheduler.parallel_for(task_count, total_work, [&](int task) {
    Work earlier_work = 0;
    for (const CpuGemmArgs<F>& gemm : gemms) {
      if (gemm.x.rows == 0) continue;
      const auto get_first_output = [&](int task_index) {
        if (task_count == 1) return task_index * gemm.weight.rows;
        const Work start = std::max<Work>(total_work * task_index / task_count - earlier_work, 0);
        const Work output = ceil_div(start, get_panel_work(gemm)) * panel_width;
        return static_cast<int>(std::min<Work>(output, gemm.weight.rows));
      };
      multiply_panels<F>(get_inputs(gemm), gemm.weight, addend, gemm.y, get_first_output(task),
                         get_first_output(task + 1));
      earlier_work += get_work(gemm);
    }
  });
}

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
