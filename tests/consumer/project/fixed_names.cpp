// The library's first example, whose names and spelling users may rely on.
#include <array>
#include <cstdlib>
#include <msgla/io.hpp>
#include <msgla/msgla.hpp>

#include "write_weights.hpp"

using namespace msgla;

using Tiny = Config<Hidden<64>, Scales<1, 2, 4>, Heads<2, 1, 1>>;
using Odd = Config<Hidden<60>, Scales<3, 1>, Heads<1, 2>, KeyDim<12>, ValueDim<22>>;

static_assert(Odd::branch_count == 2 && Odd::layer.key_dim == 12 && Odd::layer.value_dim == 22);

int main() {
  write_weights("checkpoint", Weights<Tiny>::tensors());

  const auto weights = load<Weights<Tiny>>("checkpoint");
  Layer<Tiny, Cpu, Chunkwise<>> layer{weights};
  State<Tiny> state;

  // NOLINTBEGIN(readability-isolate-declaration): spelled as in the example
  Eigen::Matrix<float, Eigen::Dynamic, 64, Eigen::RowMajor> x(1000, 64), y(1000, 64);
  x.setRandom();
  layer.forward(state, x, y);

  std::array<float, 64> in{}, out{};
  in.fill(1);
  layer.step(state, in, out);
  // NOLINTEND(readability-isolate-declaration)

  static_assert(noexcept(layer.step(state, in, out)));
  const Eigen::Map<const Eigen::Vector<float, 64>> last(out.data());
  const bool is_valid = y.allFinite() && !y.isZero() && last.allFinite() && !last.isZero();
  return is_valid ? EXIT_SUCCESS : EXIT_FAILURE;
}
