// quantize --calibration. It is a program of its own, as only it needs both the fp32 training
// kernels and the int4 format.
#include <cstddef>
#include <filesystem>
#include <msgla/calibration.hpp>
#include <msgla/io.hpp>
#include <msgla/threads.hpp>
#include <stdexcept>
#include <variant>
#include <vector>

#include "model_config.hpp"
#include "options.hpp"
#include "progress.hpp"
#include "quantize.hpp"
#include "run_program.hpp"
#include "token_reader.hpp"

namespace lm {
namespace {

void calibrate_model(const Options& options) {
  const auto* command = std::get_if<Quantize>(&options.command);
  if (command == nullptr || command->calibration_file.empty()) {
    throw std::runtime_error("this program runs only quantize --calibration");
  }
  const std::filesystem::path& directory = options.model_directory;
  const std::vector<msgla::Token> tokens =
      TokenReader(directory, Config::vocab).read_file(command->calibration_file);
  msgla::Calibration calibration;
  calibration.max_step_count = command->max_step_count.value_or(calibration.max_step_count);
  const int step_count = calibration.get_step_count(tokens.size());
  msgla::check_output_directory(command->output_directory);

  msgla::ThreadPool pool{options.thread_count};
  Progress progress(static_cast<std::size_t>(step_count));
  save_weights(msgla::calibrate(msgla::load<msgla::Parameters<Config>>(directory), tokens,
                                calibration, msgla::Cpu{pool}, [&] { progress.advance(1); }),
               directory, command->output_directory);
}

}  // namespace
}  // namespace lm

int main(int argc, char** argv) { return lm::run_program(argc, argv, lm::calibrate_model); }
