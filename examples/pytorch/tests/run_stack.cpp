// usage: run_stack DIRECTORY. Steps test_stack.py's model through the frames on standard input, and
// writes its outputs. Both are raw float32.
#include <array>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <msgla/io/load.hpp>
#include <msgla/msgla.hpp>

// Every other option has its C++ default, which `load` compares with the saved config.json.
using Config = msgla::ModelConfig<msgla::Config<msgla::Hidden<64>>, msgla::Blocks<2>,
                                  msgla::Inputs<13>, msgla::Outputs<3>>;

int main(int /*argc*/, char** argv) try {
  const auto weights = msgla::load<msgla::Weights<Config>>(argv[1]);
  msgla::Stack<Config, msgla::Cpu, msgla::Recurrent, 1> stack{weights};
  msgla::State<Config> state;
  std::array<float, Config::input_width> frame{};
  std::array<float, Config::output_width> outputs{};
  while (std::fread(frame.data(), sizeof frame, 1, stdin) == 1) {
    stack.step(state, frame, outputs);
    std::fwrite(outputs.data(), sizeof outputs, 1, stdout);
  }
} catch (const std::exception& error) {
  std::cerr << "run_stack: " << error.what() << '\n';
  return EXIT_FAILURE;
}
