// Runs a layer with msgla::msgla alone: on threads over a sequence, and a token at a time.
#include <Shape.hpp>
#include <cstdlib>
#include <iostream>
#include <msgla/msgla.hpp>
#include <msgla/threads.hpp>
#include <span>

int main() {
  constexpr int token_count = 100;
  constexpr int hidden = Shape::hidden;
  using Sequence = Eigen::Matrix<float, Eigen::Dynamic, hidden, Eigen::RowMajor>;
  const Sequence x = Sequence::Random(token_count, hidden);
  Sequence batched(token_count, hidden);
  Sequence stepped = x;

  const msgla::Weights<Shape> weights{msgla::InitialValues{}};
  msgla::ThreadPool pool{2};
  msgla::Layer<Shape> layer{weights, msgla::Cpu{pool}};
  msgla::State<Shape> state;
  layer.forward(state, x, batched);
  state.reset();
  for (int t = 0; t < token_count; ++t) {
    const std::span<float, hidden> token(&stepped(t, 0), hidden);
    layer.step(state, token, token);
  }

  const float error = (stepped - batched).norm() / batched.norm();
  std::cout << "relative difference: " << error << '\n';
  return error < 2e-5F ? EXIT_SUCCESS : EXIT_FAILURE;
}
