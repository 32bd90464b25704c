// lm on CUDA.
#include <msgla/cuda.cuh>

#include "engine_impl.hpp"
#include "program.hpp"

int main(int argc, char** argv) {
  return lm::run_program(argc, argv, [](const lm::Options& options) {
    lm::dispatch_command(options, LM_BACKEND_TYPE{});
  });
}
