// A thread pool for the CPU backend: `ThreadPool pool{4}; Layer<C> layer{weights, Cpu{pool}};`
#pragma once

#include "msgla/core/push_macros.inc"

#if defined(__unix__) || defined(__APPLE__)
#include <unistd.h>
#endif

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "msgla/core/error.hpp"
#include "msgla/core/executor.hpp"

namespace msgla {

/// `thread_count` includes the caller, which runs tasks too. Concurrent calls of `run` are
/// serialized. A forked child process has no workers, and runs all tasks on the caller.
class ThreadPool {
 public:
  MSGLA_ABI_TAG explicit ThreadPool(int thread_count) : ThreadPool() {
    detail::check_positive("ThreadPool: thread_count", thread_count);
    for (int i = 1; i < thread_count; ++i) workers_.emplace_back([this] { run_worker(); });
  }

  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  MSGLA_ABI_TAG ~ThreadPool() {
    if (is_in_forked_child()) {
      // The handles name the parent's threads: they can be neither joined nor detached.
      for (std::thread& worker : workers_) std::construct_at(&worker);
      return;
    }
    unclaimed_count_ = stop_signal;
    unclaimed_count_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  [[nodiscard]] MSGLA_ABI_TAG int size() const { return static_cast<int>(workers_.size()) + 1; }

  /// Calls task(0) to task(task_count - 1), and returns when all have finished.
  MSGLA_ABI_TAG void run(int task_count, TaskRef task) {
    if (is_in_forked_child()) {
      for (int i = 0; i < task_count; ++i) task(i);
      return;
    }
    const std::scoped_lock lock(run_mutex_);
    task_ = &task;
    task_count_ = task_count;
    unfinished_count_ = task_count;
    unclaimed_count_ = task_count;
    unclaimed_count_.notify_all();
    run_tasks();
    while (!spin_until([this] { return unfinished_count_ == 0; })) std::this_thread::yield();
  }

 private:
  static constexpr int stop_signal = -1;

  /// How long an idle worker spins before it blocks. A blocked one may be woken on the caller's
  /// core, and compete for it over many ops before the scheduler migrates it.
  static constexpr std::chrono::milliseconds spin_timeout{5};

  MSGLA_ABI_TAG ThreadPool() =
      default;  // lets the destructor join the workers if starting one throws

  MSGLA_ABI_TAG static int get_process_id() {
#if defined(__unix__) || defined(__APPLE__)
    return getpid();
#else
    return 0;
#endif
  }

  [[nodiscard]] MSGLA_ABI_TAG bool is_in_forked_child() const {
    return get_process_id() != process_id_;
  }

  /// Spins for a few microseconds: a system call would be slower than most waits between ops.
  MSGLA_ABI_TAG static bool spin_until(auto predicate) {
    for (int i = 0; i < 10'000; ++i) {
      if (predicate()) return true;
    }
    return false;
  }

  // `run` cannot return while a claimed task is unfinished, so task_ and task_count_ are stable.
  MSGLA_ABI_TAG void run_tasks() {
    for (int remaining_count = unclaimed_count_; remaining_count > 0;) {
      if (!unclaimed_count_.compare_exchange_weak(remaining_count, remaining_count - 1)) continue;
      (*task_)(task_count_ - remaining_count);
      --unfinished_count_;
      remaining_count = unclaimed_count_;
    }
  }

  MSGLA_ABI_TAG void run_worker() {
    using Clock = std::chrono::steady_clock;
    while (unclaimed_count_ != stop_signal) {
      run_tasks();
      const auto deadline = Clock::now() + spin_timeout;
      while (!spin_until([this] { return unclaimed_count_ != 0; }) && Clock::now() < deadline) {
        std::this_thread::yield();
      }
      unclaimed_count_.wait(0);
    }
  }

  int process_id_ = get_process_id();
  std::mutex run_mutex_;
  const TaskRef* task_ = nullptr;
  int task_count_ = 0;
  std::atomic<int> unclaimed_count_ = 0;
  std::atomic<int> unfinished_count_ = 0;
  std::vector<std::thread> workers_;
};

}  // namespace msgla

#include "msgla/core/pop_macros.inc"
