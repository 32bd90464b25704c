// Times the steps of a keyword spotter's shape: 40 inputs, two blocks of width WIDTH, and 8
// outputs, in the format WEIGHTS. The time does not depend on the weights' values.
#include <algorithm>
#include <array>
#include <board.hpp>
#include <cmath>
#include <msgla/msgla.hpp>

#include "../../examples/embedded/step_timer.hpp"
#include "test_support.hpp"

namespace {

using namespace msgla;
using Shape = ModelConfig<
    Config<Hidden<WIDTH>, Scales<1, 2, 4>, Heads<2, 1, 1>, KeyDim<WIDTH / 8>, ValueDim<WIDTH / 4>>,
    Blocks<2>, Mlp<2 * WIDTH>, Inputs<40>, Outputs<8>>;
using BoardBackend = BasicCpu<WeightFormat::WEIGHTS>;
using View = WeightsView<Shape, BoardBackend>;

Stack<Shape, BoardBackend, Recurrent, 1> stack{View{patterned_bytes<View::bytes>.data()}};
State<Shape> state;

}  // namespace

bool board::run() {
  StepTimer<Shape> timer;
  std::array<float, 40> frame{};
  std::array<float, 8> outputs{};
  float angle = 0;
  for (int t = 0; t < 400; ++t) {
    std::ranges::generate(frame, [&] { return std::sin(++angle / 100); });
    timer.measure([&] { stack.step(state, frame, outputs); });
  }
  print("weights: ", View::bytes, " bytes");
  timer.print();
  return std::ranges::all_of(outputs, [](float value) { return std::isnormal(value); });
}
