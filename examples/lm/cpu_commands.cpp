// The commands of lm on the CPU. cpu_engine.cpp has the kernels.
#include <msgla/msgla.hpp>
#include <msgla/threads.hpp>

#include "program.hpp"

int main(int argc, char** argv) {
  return lm::run_program(argc, argv, [](const lm::Options& options) {
    msgla::ThreadPool pool{options.thread_count};
    lm::dispatch_command(options, LM_BACKEND_TYPE{pool});
  });
}
