// Shows a load cell's net weight, frame by frame, from weights in flash. It fails unless the
// model's error is below half of that without filtering, and of that with a periodic state reset.
#include <algorithm>
#include <array>
#include <board.hpp>
#include <cmath>
#include <weigher.hpp>

#include "../step_timer.hpp"
#include "load_cell.hpp"

namespace {

using weigher::Shape;

msgla::Stack<Shape, weigher::Backend, msgla::Recurrent, 1> stack{weigher::weights};
msgla::State<Shape> state;

float predict_net_weight(const Reading& reading) {
  std::array<float, Shape::hidden> frame;
  reading.write(frame);
  stack.step(state, frame, frame);
  return frame[0];
}

/// The root mean square error of display(frame number, reading), over 200 seconds.
int measure_error_grams(const char* name, auto display) {
  constexpr int frame_count = 20'000;
  LoadCell cell(0);
  state.reset();
  float square_sum = 0;
  for (int t = 0; t < frame_count; ++t) {
    const Reading reading = cell.read();
    const float error = display(t, reading) - reading.net;
    square_sum += error * error;
  }
  const int grams =
      static_cast<int>(std::lround(std::fmin(1000 * std::sqrt(square_sum / frame_count), 1e6F)));
  board::print("error of ", name, ": ", grams, " g");
  return grams;
}

}  // namespace

bool board::run() {
  StepTimer<Shape> timer;
  const int model_error = measure_error_grams("the model", [&](int /*t*/, const Reading& reading) {
    float net = 0;
    timer.measure([&] { net = predict_net_weight(reading); });
    return net;
  });
  const int reset_error =
      measure_error_grams("the model, reset every 64 frames", [](int t, auto reading) {
        if (t % 64 == 0) state.reset();
        return predict_net_weight(reading);
      });
  const int unfiltered_error =
      measure_error_grams("the force less the true tare",
                          [](int /*t*/, auto reading) { return reading.force - reading.tare; });
  timer.print();
  return 2 * model_error < std::min(reset_error, unfiltered_error);
}
