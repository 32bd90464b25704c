// Guarantees of the CPU backend alone: Eigen views and real-time behavior.
#include <pthread.h>

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "support/reference_layers.hpp"

namespace msgla::test {
namespace {

using Wide = Config<Hidden<1024>>;

TEST_CASE("InitialValues draws the numbers of std::mt19937_64") {
  std::mt19937_64 expected(42);
  detail::MersenneTwister actual(42);
  for (int i = 0; i < 1000; ++i) REQUIRE(actual() == expected());
}

TEST_CASE("Eigen matrices, blocks and unaligned maps convert to Rows, unless column-major") {
  const LayerFixture<Tiny> fixture;
  Layer<Tiny> layer{fixture.weights()};
  State<Tiny> state;
  const Matrix x = Random().normal_matrix(30, 64);
  using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  RowMajor strided(30, 67);
  for (int t = 0; t < 30; ++t) {
    for (int c = 0; c < 64; ++c) strided(t, c + 1) = static_cast<float>(x[t][c]);
  }
  Eigen::MatrixXf column_major(30, 64);
  CHECK_FAILS(layer.forward(state, strided.middleCols(1, 64), column_major), "Eigen::RowMajor");
  std::vector<float> y(30 * 64 + 1);
  layer.forward(state, strided.middleCols(1, 64), Eigen::Map<RowMajor>(&y[1], 30, 64));
  CHECK_CLOSE(oracle::reshape(std::span(y).subspan(1), 64), fixture.compute_expected(x));
}

TEST_CASE("step, which is noexcept, is correct when its output overlaps its input") {
  const LayerFixture<Tiny> fixture;
  Layer<Tiny> layer{fixture.weights()};
  State<Tiny> state;
  const Matrix x = Random().normal_matrix(9, 64);
  Matrix y;
  for (int t = 0; t < 9; ++t) {
    std::array<float, 72> memory{};
    const std::span<float, 64> in(&memory[4], 64);
    const std::span<float, 64> out(&memory[t], 64);
    std::ranges::copy(x[t], in.begin());
    static_assert(noexcept(layer.step(state, in, out)));
    layer.step(state, in, out);
    y.emplace_back(out.begin(), out.end());
  }
  CHECK_CLOSE(y, fixture.compute_expected(x));
}

/// The outputs of a `step` on each row of `x`.
template <class C>
Matrix run_steps(auto& model, State<C>& state, const Matrix& x) {
  DeviceMatrix rows(x);
  for (Index t = 0; t < std::ssize(x); ++t) {
    const std::span<float, C::hidden> row(rows.rows()[t], C::hidden);
    model.step(state, row, row);
  }
  return rows.to_host();
}

// Masked calls leave windows with fewer tokens than positions, which the steps must complete.
TEST_CASE_TEMPLATE("steps and masked calls continue each other, with any options", C, Ungated,
                   Clamped, Small<Scales<2, 4>>, Small<LastTokenPooling>, Small<MeanFusion>,
                   Small<Scales<5>, ShortConv<1>, FeatureMap<Activation::silu>>) {
  static_assert(detail::HasSingleTokenBackend<Cpu, C>);
  const LayerFixture<C> fixture;
  Layer<C, Cpu, Recurrent, 512> layer{fixture.weights()};
  State<C> state;
  Random random;
  const Matrix x = random.normal_matrix(140, C::hidden);
  std::vector<std::uint8_t> mask(x.size(), 1);
  Matrix y;
  for (int first = 0; first < 140; first += 7) {
    for (int t = first; t < first + 4; ++t) mask[t] = random.uniform_int(2);
    const Batch batch{.mask = std::span(mask).subspan(first, 4), .padding = Padding::grid};
    oracle::append(y, run_forward(layer, state, oracle::slice(x, first, first + 4), batch));
    oracle::append(y, run_steps<C>(layer, state, oracle::slice(x, first + 4, first + 7)));
  }
  CHECK_CLOSE(y, fixture.compute_expected(x, {mask.begin(), mask.end()}));
}

TEST_CASE("step is correct for heads that are narrower than a vector") {
  using C = ModelConfig<Config<Hidden<24>>, Blocks<2>, Mlp<45>>;
  const LayerFixture<C> fixture;
  Stack<C> stack{fixture.weights()};
  State<C> state;
  const Matrix x = Random().normal_matrix(40, C::hidden);
  CHECK_CLOSE(run_steps<C>(stack, state, x), fixture.compute_expected(x));
}

TEST_CASE("step is correct for a layer that is too wide for the single-token backend") {
  static_assert(!detail::HasSingleTokenBackend<Cpu, Wide>);
  const LayerFixture<Wide> fixture;
  Layer<Wide> layer{fixture.weights()};
  State<Wide> state;
  const Matrix x = Random().normal_matrix(5, Wide::hidden);
  CHECK_CLOSE(run_steps<Wide>(layer, state, x), fixture.compute_expected(x));
}

TEST_CASE("the vector formulas are accurate for any finite input") {
  using V = detail::cpu::Simd<1>;
  double silu_error = 0;
  double decay_error = 0;
  for (int i = -14'000; i < 88'000; ++i) {  // |x| from 1e-6 to 1e38
    for (const double sign : {-1.0, 1.0}) {
      const auto x = static_cast<float>(sign * std::exp(i / 1000.0));
      const double log_sigmoid =
          std::min<double>(x, 0) - std::log1p(std::exp(-std::abs(double{x})));
      const double expected_silu = x * std::exp(log_sigmoid);
      silu_error = std::max(silu_error, std::abs(silu(V(x)).get_first_lane() - expected_silu) /
                                            std::max(std::abs(expected_silu), 1e-3));
      const float decay = compute_decay(V(x), -FLT_MAX).get_first_lane();
      if (!(decay >= 0 && decay <= 1)) FAIL("the decay of ", x, " is ", decay);
      decay_error = std::max(decay_error, std::abs(decay - std::exp(log_sigmoid / 16)));
    }
  }
  CHECK(silu_error < 1e-6);
  CHECK(decay_error < 4e-7);
  CHECK(compute_decay(V(20.0F), -FLT_MAX).get_first_lane() == 1);
}

TEST_CASE("a backend derived from Cpu has the same weight layout") {
  struct DerivedCpu : Cpu {};
  CHECK(WeightsView<Tiny, DerivedCpu>::bytes == WeightsView<Tiny, Cpu>::bytes);
  CHECK(!detail::has_separate_gate_matrix<DerivedCpu>);
}

TEST_CASE("every chunk size gives the oracle's result") {
  const LayerFixture<OddSized> fixture;
  const Matrix x = Random().normal_matrix(300, 60);
  const auto check = [&](auto layer) {
    State<OddSized> state;
    CHECK_CLOSE(run_forward(layer, state, x), fixture.compute_expected(x));
  };
  check(Layer<OddSized, Cpu, Chunkwise<4>>{fixture.weights()});
  check(Layer<OddSized, Cpu, Chunkwise<64>>{fixture.weights()});
}

TEST_CASE("a wide layer runs on a stack of 128 KiB") {
  const auto run = [](void* error) -> void* {
    const LayerFixture<Wide> fixture;
    Layer<Wide> layer{fixture.weights()};
    State<Wide> state;
    const Matrix x = Random().normal_matrix(20, 1024);
    *static_cast<double*>(error) =
        relative_error(run_forward(layer, state, x), fixture.compute_expected(x));
    return nullptr;
  };
  pthread_attr_t attributes;
  REQUIRE(pthread_attr_init(&attributes) == 0);
  REQUIRE(pthread_attr_setstacksize(&attributes, std::size_t{128} * 1024) == 0);
  pthread_t thread{};
  double error = quiet_nan;
  REQUIRE(pthread_create(&thread, &attributes, run, &error) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  CHECK(error <= tolerance);
}

TEST_CASE("a decaying state never becomes denormal, and the caller's FP mode is unchanged") {
  Gla<8, 16, Cpu, Recurrent> gla(1);
  std::vector<float> state(gla.state_size(), 1);
  const std::array<float, 8> zeros{};
  const std::array<float, 16> values{};
  std::array<float, 8> log_gate{};
  log_gate.fill(-0.01F);
  std::array<float, 16> out{};
  for (int t = 0; t < 20'000; ++t) gla.forward({zeros, zeros, values, log_gate}, state, out);
  CHECK(state == std::vector<float>(state.size(), 0));
  const volatile float smallest_normal = FLT_MIN;
  CHECK(smallest_normal / 2 > 0);
}

TEST_CASE("zero inputs after an impulse leave no denormal in a layer's state") {
  const LayerFixture<WithShortConv> fixture({.mean = 0, .standard_deviation = 1});
  Layer<WithShortConv, Cpu, Recurrent> layer{fixture.weights()};
  State<WithShortConv> state;
  std::array<float, 64> frame{1};
  const auto count_in_state = [&](int fp_class) {
    const StatesView<WithShortConv> view = state;
    return std::ranges::count_if(
        std::span(view.get_layer_state(0)[0], decltype(view)::layer_float_count),
        [&](float value) { return std::fpclassify(value) == fp_class; });
  };
  layer.step(state, frame, frame);
  CHECK(count_in_state(FP_NORMAL) > 0);
  Index denormal_count = 0;
  for (int t = 0; t < 20'000; ++t) {
    frame = {};
    layer.step(state, frame, frame);
    if (t % 16 == 0) denormal_count += count_in_state(FP_SUBNORMAL);
  }
  CHECK(denormal_count == 0);
  const volatile float smallest_normal = FLT_MIN;
  CHECK(smallest_normal / 2 > 0);
}

}  // namespace
}  // namespace msgla::test
