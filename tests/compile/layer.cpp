// CONFIG, WEIGHTS and OPTIONS come from CMakeLists.txt.
#include <array>
#include <utility>

#include "msgla/msgla.hpp"

#ifndef OPTIONS
#define OPTIONS Chunkwise<>
#endif

using namespace msgla;
using TestConfig = CONFIG;

void run_step(Weights<TestConfig>& weights, std::array<float, TestConfig::hidden>& token) {
  Layer<TestConfig, Cpu, OPTIONS> layer{WEIGHTS};
  State<TestConfig> state;
  layer.step(state, token, token);
}
