// Trains a stack of blocks on feature vectors, with a custom loss, and then runs it frame by
// frame. The task is sample-and-hold: output the value of the most recent event.
#include <Eigen/Core>
#include <cstdlib>
#include <iostream>
#include <msgla/train.hpp>
#include <print>
#include <random>

namespace {

using Config = msgla::ModelConfig<msgla::Config<msgla::Hidden<32>>, msgla::Blocks<2>,
                                  msgla::Mlp<64>, msgla::Inputs<2>, msgla::Outputs<1>>;
using Frames = Eigen::Matrix<float, Eigen::Dynamic, Config::input_width, Eigen::RowMajor>;

constexpr int sequence_count = 8;
constexpr int sequence_length = 64;
constexpr int frame_count = sequence_count * sequence_length;

struct Samples {
  Frames input = Frames::Zero(frame_count, Config::input_width);
  Eigen::VectorXf target{frame_count};

  explicit Samples(std::mt19937& random) {
    std::uniform_real_distribution<float> uniform(-1, 1);
    float value = 0;
    for (int t = 0; t < frame_count; ++t) {
      const bool has_event = t % sequence_length == 0 || random() % 8 == 0;
      if (has_event) value = uniform(random);
      if (has_event) input.row(t) << value, 1.0F;
      target[t] = value;
    }
  }
};

void train(msgla::Parameters<Config>& parameters, std::mt19937& random) {
  constexpr int step_count = 600;
  msgla::TrainableStack stack(parameters, {.sequences = sequence_count, .tokens = frame_count});
  msgla::AdamW optimizer(parameters, {.steps = step_count, .peak_rate = 1e-2, .warmup_steps = 30});
  Eigen::VectorXf output(frame_count);
  for (int step = 0; step < step_count; ++step) {
    const Samples samples(random);
    stack.forward(samples.input, output);
    const Eigen::VectorXf error = output - samples.target;
    const Eigen::VectorXf gradient = 2 * error / frame_count;  // of the mean squared error
    stack.backward(gradient);
    optimizer.step();
    if (step % 100 == 0) std::println("step {}: {:f}", step, error.squaredNorm() / frame_count);
  }
}

}  // namespace

int main() try {
  std::mt19937 random;
  msgla::Parameters<Config> parameters{msgla::InitialValues{}};
  train(parameters, random);

  msgla::Stack<Config, msgla::Cpu, msgla::Recurrent> stack{parameters.weights()};
  msgla::State<Config> state;
  const Samples held_out(random);
  Eigen::VectorXf output(frame_count);
  for (int t = 0; t < frame_count; ++t) {
    if (t % sequence_length == 0) state.reset();
    stack.forward(state, held_out.input.row(t), output.row(t));
  }
  std::println("mean squared error frame by frame: {:f} (always guessing 0 gives {:f})",
               (output - held_out.target).squaredNorm() / frame_count,
               held_out.target.squaredNorm() / frame_count);
} catch (const std::exception& error) {
  std::cerr << "recall: " << error.what() << '\n';
  return EXIT_FAILURE;
}
