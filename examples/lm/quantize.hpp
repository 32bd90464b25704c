// The quantize command: saves the weights in this program's format, as a packed directory.
#pragma once

#include <filesystem>
#include <iostream>
#include <msgla/io.hpp>
#include <msgla/library.hpp>
#include <stdexcept>

#include "options.hpp"
#include "weights.hpp"

namespace lm {

template <class C, class B>
void save_weights(const msgla::Weights<C, B>& weights, const std::filesystem::path& model_directory,
                  const std::filesystem::path& output_directory) {
  msgla::save_packed(weights, model_directory, output_directory);
  std::cerr << "wrote " << msgla::Weights<C, B>::bytes << " bytes of "
            << get_format_name(B::Matrix::format) << " weights to " << output_directory.string()
            << '\n';
}

template <class C, msgla::Backend B>
void run_command(const Quantize& command, const std::filesystem::path& model_directory,
                 const B& /*backend*/) {
  if (!command.calibration_file.empty()) {
    throw std::runtime_error(
        "--calibration needs --weights int4, and the program lm_cpu_calibrate");
  }
  if constexpr (msgla::CpuBackend<B>) {
    using Weights = msgla::Weights<C, B>;
    const auto copy_packed = [&] {
      const msgla::MappedWeights<C, B> mapped(model_directory);
      return Weights(msgla::WeightsView<C, B>(mapped));
    };
    save_weights(msgla::is_packed(model_directory)
                     ? copy_packed()
                     : msgla::load<EngineWeights<C, B>>(model_directory).weights,
                 model_directory, command.output_directory);
  } else {
    throw std::runtime_error("quantize writes weights for the CPU: use --backend cpu");
  }
}

}  // namespace lm
