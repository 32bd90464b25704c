// The interface through which the CPU backend runs tasks on a caller's threads.
#pragma once

#include <concepts>

#include "msgla/core/abi.hpp"

namespace msgla {

/// A non-owning reference to a callable that takes a task index.
class TaskRef {
 public:
  template <std::invocable<int> F>
  MSGLA_ABI_TAG explicit TaskRef(const F* task)
      : task_(task),
        call_([](const void* callable, int i) { (*static_cast<const F*>(callable))(i); }) {}

  MSGLA_ABI_TAG void operator()(int i) const { call_(task_, i); }

 private:
  const void* task_;
  void (*call_)(const void*, int);
};

/// `run(count, task)` calls task(0) to task(count - 1), in any order on any threads, and returns
/// when all are done. `size()` is its thread count.
template <class E>
concept Executor = requires(E& executor, TaskRef task) {
  { executor.size() } -> std::convertible_to<int>;
  executor.run(1, task);
};

}  // namespace msgla
