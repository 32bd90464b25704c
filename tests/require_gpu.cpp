// Makes the test program that links it exit as skipped if there is no usable GPU.
#include <cuda_runtime_api.h>
#include <doctest/doctest.h>

#include <cstdlib>
#include <iostream>

#include "support/null_listener.hpp"

namespace {

[[noreturn]] void exit_as_skipped(const char* reason) {
  std::cerr << "No usable GPU, skipping: " << reason << '\n';
  std::_Exit(msgla::test::skip_exit_code);
}

struct RequireGpu : msgla::test::NullListener {
  using NullListener::NullListener;

  void test_run_start() override {
    int major = 0;
    const cudaError_t status = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
    if (status != cudaSuccess) exit_as_skipped(cudaGetErrorString(status));
    if (major < 8) exit_as_skipped("its compute capability is below 8.0");
  }
};

REGISTER_LISTENER("require GPU", 0, RequireGpu);

}  // namespace
