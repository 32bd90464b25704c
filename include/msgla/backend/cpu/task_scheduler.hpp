// Runs tasks on an executor's threads, if they are large enough to amortize the dispatch.
#pragma once

#include <algorithm>
#include <cstdint>

#include "msgla/backend/cpu/simd/denormals.hpp"
#include "msgla/core/executor.hpp"
#include "msgla/core/portability.hpp"

namespace msgla::inline MSGLA_ABI::detail::cpu {

using Work = std::int64_t;  // multiply-adds, roughly

class TaskScheduler {
 public:
  /// Uses only the calling thread.
  constexpr TaskScheduler() = default;

  template <Executor E>
  explicit TaskScheduler(E& executor)
      : executor_(&executor),
        run_([](void* erased, int task_count, TaskRef task) {
          static_cast<E*>(erased)->run(task_count, task);
        }),
        thread_count_(static_cast<int>(executor.size())) {}

  /// The number of tasks to partition `work` into.
  [[nodiscard]] int choose_task_count(Work work) const {
    return should_parallelize(work) ? 4 * thread_count_ : 1;
  }

  /// Calls task(0) to task(task_count - 1), which cost `work` in total.
  template <class Task>
  void parallel_for(int task_count, Work work, const Task& task) const {
    run_ranges(task_count, should_parallelize(work) ? task_count : 1, task);
  }

  /// Calls visit(item) for items that each access about `width` values.
  template <class Visit>
  void for_each_item(int item_count, int width, const Visit& visit) const {
    const Work work = Work{item_count} * width * 16;
    run_ranges(item_count, std::min(item_count, choose_task_count(work)), visit);
  }

  /// The same for items that are each large enough for a thread.
  template <class Visit>
  void for_each_task(int item_count, const Visit& visit) const {
    for_each_item(item_count, min_parallel_work, visit);
  }

 private:
  /// Below this, dispatching tasks costs more than it saves.
  static constexpr int min_parallel_work = 1 << 20;

  [[nodiscard]] bool should_parallelize(Work work) const {
    return thread_count_ > 1 && work >= min_parallel_work;
  }

  /// Never inlined, so that each op is compiled once for all of its callers, serial or parallel.
  template <class Visit>
  MSGLA_NOINLINE static void visit_range(const void* erased_visit, int first, int end) {
    const Visit& visit = *static_cast<const Visit*>(erased_visit);
    for (int item = first; item < end; ++item) visit(item);
  }

  /// Divides the items into `range_count` consecutive ranges, each of which is one task.
  template <class Visit>
  void run_ranges(int item_count, int range_count, const Visit& visit) const {
    if (range_count <= 1) return visit_range<Visit>(&visit, 0, item_count);
    dispatch_ranges(item_count, range_count, &visit_range<Visit>, &visit);
  }

  MSGLA_NOINLINE void dispatch_ranges(Work item_count, int range_count,
                                      void (*run_range)(const void*, int, int),
                                      const void* erased_visit) const {
    const auto run_task = [&](int range) {
      const FlushDenormals guard;
      run_range(erased_visit, static_cast<int>(item_count * range / range_count),
                static_cast<int>(item_count * (range + 1) / range_count));
    };
    run_(executor_, range_count, TaskRef(&run_task));
  }

  void* executor_ = nullptr;
  void (*run_)(void*, int, TaskRef) = nullptr;
  int thread_count_ = 1;
};

}  // namespace msgla::inline MSGLA_ABI::detail::cpu
