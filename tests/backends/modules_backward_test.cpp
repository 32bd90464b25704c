// The gradients of the modules.
#include <cstdint>
#include <limits>
#include <vector>

#include "oracle/gradients.hpp"
#include "support/gla_problem.hpp"
#include "support/gradients.hpp"

namespace msgla::test {
namespace {

using oracle::append;

template <int DK, int DV>
void check_gla(const GlaProblem& problem) {
  CAPTURE(DK);
  CAPTURE(DV);
  const int token_count = problem.offsets.back();
  const int sequence_count = static_cast<int>(problem.offsets.size()) - 1;
  const Matrix d_out = Random(2).normal_matrix(token_count, problem.v[0].size());
  const Matrix d_final = Random(3).normal_matrix(problem.states.size(), DV);
  oracle::GlaGradients expected;
  Matrix d_initial;
  for (int i = 0; i < sequence_count; ++i) {
    Matrix d_state = problem.get_state(i, d_final);
    const auto gradients = oracle::gla_backward(
        problem.get_rows(i, problem.q), problem.get_rows(i, problem.k),
        problem.get_rows(i, problem.v), problem.get_rows(i, problem.log_gate), DK,
        problem.get_state(i, problem.states), problem.get_rows(i, d_out), d_state);
    append(expected.q, gradients.q);
    append(expected.k, gradients.k);
    append(expected.v, gradients.v);
    append(expected.log_gate, gradients.log_gate);
    append(d_initial, d_state);
  }

  TrainableGla<DK, DV, TestBackend> gla(problem.head_count,
                                        {sequence_count, token_count + sequence_count});
  DeviceMatrix q(problem.q);
  DeviceMatrix k(problem.k);
  DeviceMatrix v(problem.v);
  DeviceMatrix log_gate(problem.log_gate);
  const GlaInputs<Scalar> in{q.rows(), k.rows(), v.rows(), log_gate.rows()};
  DeviceMatrix dq(token_count, in.q.cols);
  DeviceMatrix dk(token_count, in.q.cols);
  DeviceMatrix dv(token_count, in.v.cols);
  DeviceMatrix d_log_gate(token_count, in.q.cols);
  DeviceMatrix<float> d_states(d_final);
  gla.forward(in, DeviceMatrix<float>(problem.states).span(),
              DeviceMatrix(token_count, in.v.cols).rows(), {.offsets = problem.offsets});
  gla.backward(in, DeviceMatrix(d_out).rows(), d_states.span(),
               {dq.rows(), dk.rows(), dv.rows(), d_log_gate.rows()});
  CHECK(relative_error(dq.to_host(), expected.q) <= gradient_tolerance);
  CHECK(relative_error(dk.to_host(), expected.k) <= gradient_tolerance);
  CHECK(relative_error(dv.to_host(), expected.v) <= gradient_tolerance);
  CHECK(relative_error(d_log_gate.to_host(), expected.log_gate) <= gradient_tolerance);
  CHECK(relative_error(d_states.to_host(), d_initial) <= gradient_tolerance);
}

template <int DK, int DV>
void check_gla(int head_count, const std::vector<int>& lengths) {
  check_gla<DK, DV>(GlaProblem(DK, DV, head_count, lengths));
}

TEST_CASE("the operator's gradients are correct for any head size and length") {
  check_gla<1, 1>(3, {70});
  check_gla<8, 16>(2, {1, 16, 0, 17, 63, 64, 65, 129});
  check_gla<8, 16>(2, {3000, 70, 1100});
  check_gla<36, 72>(2, {131, 2});
  check_gla<128, 256>(2, {200, 3});
  check_gla<128, 256>(1, {1100});
  check_gla<256, 512>(1, {131});
  check_gla<328, 24>(2, {70});
}

TEST_CASE("the operator's gradients are correct for gates of any strength") {
  for (const double strength : {0.0, -0.04, -1.0, -6.0, -30.0}) {
    CAPTURE(strength);
    GlaProblem problem(8, 16, 2, {200});
    problem.log_gate.assign(200, oracle::Vector(16, round_to_scalar(strength)));
    check_gla<8, 16>(problem);
  }
  GlaProblem problem(8, 16, 2, {200});
  problem.log_gate[37].assign(16, -std::numeric_limits<double>::infinity());
  problem.log_gate[128].assign(16, -1e30);
  check_gla<8, 16>(problem);
}

TEST_CASE(
    "the operator rejects a backward pass without a forward pass, or with overlapping buffers") {
  TrainableGla<8, 8, TestBackend> gla(1, {1, 4});
  std::vector rows(7, DeviceMatrix(Random().normal_matrix(4, 8)));
  DeviceMatrix<float> state(Random().normal_matrix(8, 8));
  const GlaInputs<Scalar> in{rows[0].rows(), rows[0].rows(), rows[0].rows(), rows[0].rows()};
  const auto backward = [&](int gate_gradient_index) {
    gla.backward(
        in, rows[1].rows(), state.span(),
        {rows[2].rows(), rows[3].rows(), rows[4].rows(), rows[gate_gradient_index].rows()});
  };
  CHECK_FAILS(backward(5), "needs a forward pass");
  gla.forward(in, state.span(), rows[6].rows());
  CHECK_FAILS(backward(0), "a gradient overlaps");
}

// Pooling, hold and fusion are linear in their rows, so <f(x), d> = <x, f_backward(d)>.
TEST_CASE("row sums, and weight gradients with few rows, are exact on integers") {
  struct Shape {
    int token_count, row_count, column_count;
  };
  detail::Training<TestBackend> backend;  // NOLINT(misc-const-correctness): a GPU's is mutated
  Random random;
  const auto make_integers = [&](int row_count, int column_count) {
    return oracle::map(oracle::zeros(row_count, column_count),
                       [&](double) { return random.uniform_int(7) - 3.0; });
  };
  constexpr int repeat_count = 9;  // two gradients each, which is more than a GPU's group holds
  for (const Shape shape :
       {Shape{1, 1, 1}, {300, 3, 37}, {1000, 16, 136}, {17000, 9, 8}, {2, 2, 32776}}) {
    CAPTURE(shape.token_count);
    const Matrix dy = make_integers(shape.token_count, shape.row_count);
    const Matrix x = make_integers(shape.token_count, shape.column_count);
    const Matrix initial = make_integers(shape.row_count + 1, shape.column_count);
    Matrix expected = initial;
    for (int t = 0; t < shape.token_count; ++t) {
      for (int row = 0; row <= shape.row_count; ++row) {
        for (int column = 0; column < shape.column_count; ++column) {
          expected[row][column] += (row < shape.row_count ? dy[t][row] : 1) * x[t][column];
        }
      }
    }
    DeviceMatrix device_dy(dy);
    DeviceMatrix device_x(x);
    std::vector<DeviceMatrix<float>> results(repeat_count, DeviceMatrix<float>(initial));
    for (auto& result : results) {
      backend.accumulate_weight_gradient(device_dy.rows(), device_x.rows(),
                                         result.rows().slice(0, shape.row_count),
                                         detail::LaunchPolicy::async);
      // NOLINTNEXTLINE(readability-static-accessed-through-instance): static only on the CPU
      backend.accumulate_row_sum(device_x.rows(), result.rows().slice(shape.row_count, 1),
                                 detail::LaunchPolicy::async);
    }
    backend.join();
    for (const auto& result : results) CHECK((result.to_host() == expected));
  }
}

TEST_CASE("the gradients of pooling, hold and fusion are their adjoints") {
  using C = Config<Hidden<16>, Scales<1, 3>>;
  const std::vector<int> offsets{0, 11, 11, 40};
  Random random;
  std::vector<std::uint8_t> bytes(40);
  for (auto& byte : bytes) byte = random.uniform_int(4) > 0 ? 1 : 0;
  const auto mask = upload(bytes);
  const auto check_equal = [](double a, double b) { CHECK(std::abs(a - b) <= 25 * tolerance); };

  for (const Batch& batch : {Batch{offsets}, Batch{offsets, {}, mask.span()},
                             Batch{offsets, {}, mask.span(), Padding::grid}}) {
    TrainableSchedule<C, TestBackend> schedule({3, 40});
    schedule.start(40, batch);
    const auto make_branch_matrices = [&](auto make) {
      return std::vector{DeviceMatrix(make(schedule.rows(0), 16)),
                         DeviceMatrix(make(schedule.rows(1), 16))};
    };
    auto y = make_branch_matrices([&](int row_count, int column_count) {
      return random.normal_matrix(row_count, column_count);
    });
    auto result = make_branch_matrices(oracle::zeros);
    const auto dot_with_y = [&](int b) {
      return weighted_sum(result[b].to_host(), y[b].to_host());
    };
    DeviceMatrix x(random.normal_matrix(40, 16));
    DeviceMatrix out(40, 16);

    schedule.pool(x.rows(), {result[0].rows(), result[1].rows()});
    schedule.pool_backward({y[0].rows(), y[1].rows()}, out.rows());
    check_equal(dot_with_y(0) + dot_with_y(1), weighted_sum(x.to_host(), out.to_host()));

    schedule.hold(1, y[1].rows(), out.rows());
    schedule.hold_backward(1, x.rows(), result[1].rows());
    check_equal(dot_with_y(1), weighted_sum(x.to_host(), out.to_host()));

    schedule.start(40, batch);
    DeviceMatrix<float> logits(random.normal_matrix(40, 2));
    DeviceMatrix<float> d_logits(40, 2);
    schedule.fuse({y[0].rows(), y[1].rows()}, logits.rows(), out.rows());
    schedule.fuse_backward({y[0].rows(), y[1].rows()}, logits.rows(), x.rows(),
                           {result[0].rows(), result[1].rows()}, d_logits.rows());
    check_equal(dot_with_y(0) + dot_with_y(1), weighted_sum(x.to_host(), out.to_host()));
    check_equal(weighted_sum(d_logits.to_host(), Matrix(40, {1, 1})), 0);
  }
}

}  // namespace
}  // namespace msgla::test
