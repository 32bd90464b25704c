// usage: train_scale CONFIG_DIRECTORY OUTPUT_DIRECTORY. Trains a model from scratch, on the load
// cell.
#include <Config.hpp>
#include <Eigen/Core>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <msgla/io.hpp>
#include <msgla/train.hpp>
#include <print>
#include <stdexcept>

#include "load_cell.hpp"

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: train_scale CONFIG_DIRECTORY OUTPUT_DIRECTORY");
  constexpr int step_count = 6000;
  constexpr int sequence_count = 4;
  constexpr int sequence_length = 2048;
  constexpr int frame_count = sequence_count * sequence_length;

  msgla::Parameters<Config> parameters{msgla::InitialValues{}};
  msgla::TrainableStack stack(parameters, {.sequences = sequence_count, .tokens = frame_count});
  msgla::AdamW optimizer(parameters, {.steps = step_count, .peak_rate = 5e-3, .warmup_steps = 100});
  Eigen::Matrix<float, Eigen::Dynamic, Config::hidden, Eigen::RowMajor> rows(frame_count,
                                                                             Config::hidden);
  Eigen::VectorXf net(frame_count);
  for (int step = 0; step < step_count; ++step) {
    for (int sequence = 0; sequence < sequence_count; ++sequence) {
      LoadCell cell(1 + step * sequence_count + sequence);  // seed 0 is left for the test
      for (int t = sequence * sequence_length; t < (sequence + 1) * sequence_length; ++t) {
        const Reading reading = cell.read();
        reading.write({&rows(t, 0), Config::hidden});
        net[t] = reading.net;
      }
    }
    stack.forward(rows, rows);
    const Eigen::VectorXf error = rows.col(0) - net;
    rows.setZero().col(0) = 2 * error / frame_count;  // the gradient of the mean squared error
    stack.backward(rows, rows);
    optimizer.step();
    if (step % 250 == 0) std::println(stderr, "{}: {}", step, error.squaredNorm() / frame_count);
  }
  msgla::save(parameters.values(), argv[1], argv[2]);
} catch (const std::exception& error) {
  std::cerr << "train_scale: " << error.what() << '\n';
  return EXIT_FAILURE;
}
