// Runs the digit classifier on a stream of feature frames in flash, and never resets its state.
// It prints the prediction at the last frame of each recording.
#include <algorithm>
#include <array>
#include <board.hpp>
#include <digits.hpp>

#include "../embedded/step_timer.hpp"

namespace {

using digits::Shape;

constexpr float test_frames[][Shape::input_width] = {
#include "frames.csv"
};

constexpr int test_last_frames[] = {
#include "last_frames.csv"
};

msgla::Stack<Shape, digits::Backend, msgla::Recurrent, 1> stack{digits::weights};
msgla::State<Shape> state;

}  // namespace

bool board::run() {
  StepTimer<Shape> timer;
  std::array<float, Shape::output_width> logits{};
  write("predictions: ");
  int frame = 0;
  for (const int last_frame : test_last_frames) {
    for (; frame <= last_frame; ++frame) {
      timer.measure([&] { stack.step(state, test_frames[frame], logits); });
    }
    write(std::ranges::max_element(logits) - logits.begin());
  }
  print();
  timer.print();
  return true;
}
