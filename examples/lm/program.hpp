// The lm program, without its backend: cpu_commands.cpp and cuda.cu each add one.
#pragma once

#include <filesystem>
#include <stdexcept>
#include <variant>

#include "generate.hpp"
#include "model_config.hpp"  // lm::Config, which msgla_add_config generates from config.json
#include "options.hpp"
#include "quantize.hpp"
#include "recall.hpp"
#include "routing.hpp"
#include "run_program.hpp"
#include "score.hpp"
#include "zero_shot.hpp"

#ifndef LM_INFERENCE_ONLY
#include "train.hpp"
#endif

namespace lm {

#ifdef LM_INFERENCE_ONLY
template <class C, msgla::Backend B>
void run_command(const Train& /*command*/, const std::filesystem::path& /*model_directory*/,
                 const B& /*backend*/) {
  throw std::runtime_error("train needs --weights f32, or bf16 or fp8 on CUDA; got " LM_WEIGHTS);
}
#endif

template <msgla::Backend B>
void dispatch_command(const Options& options, const B& backend) {
  std::visit(
      [&](const auto& command) { run_command<Config>(command, options.model_directory, backend); },
      options.command);
}

}  // namespace lm
