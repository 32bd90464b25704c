// Dispatched: only the selected variant may run its static initializers and finalizers, once.
#include "lifetime.hpp"

#include <cstdio>
#include <msgla/core/abi.hpp>

namespace {

struct Reporter {
  Reporter() noexcept { std::printf("[construct %s %d]", msgla::abi_name, shared_value); }
  ~Reporter() { std::printf("[destroy %s]", msgla::abi_name); }
};

const Reporter reporter;

[[gnu::destructor]] void report_finalizer() { std::printf("[finalize %s]", msgla::abi_name); }

}  // namespace

void increment_shared_value() { ++shared_value; }
