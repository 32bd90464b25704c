// Pooling, hold and fusion, alone and composed with the operator.
#include <cstdint>
#include <vector>

#include "oracle/oracle.hpp"
#include "support/backend.hpp"

namespace msgla::test {
namespace {

using oracle::append;
using oracle::slice;

using TwoScales = Config<Hidden<16>, Scales<1, 3>>;

/// Pools the tokens that the schedule has advanced by.
struct PooledInput {
  DeviceMatrix<> fine;
  DeviceMatrix<> coarse;

  PooledInput(Schedule<TwoScales, TestBackend>& schedule, const Matrix& x)
      : fine(schedule.rows(0), 16), coarse(schedule.rows(1), 16) {
    schedule.pool(DeviceMatrix(x).rows(), {fine.rows(), coarse.rows()});
  }
};

TEST_CASE("pooling takes the mean of each window's unmasked tokens") {
  const Matrix x = Random().normal_matrix(9, 16);
  const std::vector<std::uint8_t> mask{1, 0, 1, 1, 1, 1, 0, 0, 1};
  const auto device_mask = upload(mask);
  Schedule<TwoScales, TestBackend> schedule(9);
  schedule.advance(9, {.mask = device_mask.span(), .padding = Padding::grid});
  CHECK_CLOSE(PooledInput(schedule, x).coarse.to_host(),
              oracle::pool(x, {mask.begin(), mask.end()}, 3).rows);
}

TEST_CASE("hold outputs a window's row from its last token on, across calls") {
  const Matrix x = Random().normal_matrix(20, 16);
  const oracle::Mask no_padding(20, true);
  const oracle::Pooled pooled = oracle::pool(x, no_padding, 3);
  Schedule<TwoScales, TestBackend> schedule(8);
  for (int pass = 0; pass < 2; ++pass, schedule.reset()) {
    Matrix held;
    for (const int token_count : {1, 4, 7, 1, 7}) {
      schedule.advance(token_count);
      PooledInput input(schedule, slice(x, std::ssize(held), std::ssize(held) + token_count));
      DeviceMatrix out(token_count, 16);
      schedule.hold(1, input.coarse.rows(), out.rows());
      append(held, out.to_host());
    }
    CHECK_CLOSE(held, oracle::hold(pooled.rows, pooled, no_padding, 3, 16));
  }
}

TEST_CASE_TEMPLATE("the modules compose into an MS-GLA layer", A, BOTH_ALGORITHMS) {
  constexpr int total_token_count = 260;
  Random random;
  const auto to_log_gate = [](double value) { return round_to_scalar(-0.3 * std::abs(value)); };
  const Matrix x = oracle::map(random.normal_matrix(total_token_count, 16),
                               to_log_gate);  // serves as q, k, v and gate
  const Matrix logits = random.normal_matrix(total_token_count, 2);

  const oracle::Mask no_padding(total_token_count, true);
  std::vector<Matrix> held;
  for (const int scale : {1, 3}) {
    const oracle::Pooled pooled = oracle::pool(x, no_padding, scale);
    const Matrix& u = pooled.rows;
    Matrix state = oracle::zeros(16, 8);
    held.push_back(oracle::hold(oracle::gla(u, u, u, u, 8, state), pooled, no_padding, scale, 16));
  }

  Schedule<TwoScales, TestBackend> schedule(total_token_count);
  Gla<8, 8, TestBackend, A> gla(2);
  std::vector states(2, BufferOn<TestBackend, float>(gla.state_size()));
  Matrix fused;
  for (const int token_count : {100, 160}) {
    const auto get_new_rows = [&](const Matrix& rows) {
      return slice(rows, std::ssize(fused), std::ssize(fused) + token_count);
    };
    const auto attend = [&](int branch, Rows<const Scalar> u) {
      DeviceMatrix y(u.rows, 16);
      gla.forward({u, u, u, u}, states[branch].span(), y.rows(), schedule.pooled_rows(branch));
      return y;
    };
    schedule.advance(token_count);
    PooledInput input(schedule, get_new_rows(x));
    DeviceMatrix fine = attend(0, input.fine.rows());
    DeviceMatrix coarse = attend(1, input.coarse.rows());
    DeviceMatrix out(token_count, 16);
    schedule.fuse({fine.rows(), coarse.rows()}, DeviceMatrix<float>(get_new_rows(logits)).rows(),
                  out.rows());
    append(fused, out.to_host());
  }
  CHECK_CLOSE(fused, oracle::fuse(held, logits, no_padding));
}

TEST_CASE("Linear multiplies by the transpose of its weight") {
  const oracle::Vector weight = oracle::flatten(Random().normal_matrix(24, 72));
  const std::vector<float> floats(weight.begin(), weight.end());
  Linear<TestBackend> linear{{floats.data(), 24, 72}};
  const Matrix x = Random(2).normal_matrix(100, 72);
  DeviceMatrix y(100, 24);
  linear.forward(DeviceMatrix(x).rows(), y.rows());
  CHECK_CLOSE(y.to_host(), oracle::linear(x, weight));
}

TEST_CASE("Linear adds its bias, and with static sizes checks the shapes of its parameters") {
  using StaticLinear = Linear<TestBackend, 13, 3>;
  const oracle::Vector weight = oracle::flatten(Random().normal_matrix(3, 13));
  const std::vector<float> floats(weight.begin(), weight.end());
  const std::vector<float> bias{1, -2, 4};
  StaticLinear linear({floats.data(), 3, 13}, bias);
  const Matrix x = Random(2).normal_matrix(200, 13);
  DeviceMatrix y(200, 3);
  linear.forward(DeviceMatrix(x).rows(), y.rows());
  CHECK_CLOSE(y.to_host(), oracle::linear(x, weight, {1, -2, 4}));
  CHECK_FAILS(StaticLinear({floats.data(), 13, 3}, bias), "weight is 13 x 3, but must be 3 x 13");
  CHECK_FAILS(StaticLinear({floats.data(), 3, 13}, floats), "bias must have 3 elements, got 39");
}

TEST_CASE("pooling or holding twice for one advance, or skipping one, is an error") {
  const Matrix x = Random().normal_matrix(4, 16);
  Schedule<TwoScales, TestBackend> schedule(4);
  schedule.advance(4);
  PooledInput input(schedule, x);
  CHECK_FAILS(PooledInput(schedule, x), "pool must be called once per advance");
  DeviceMatrix out(4, 16);
  schedule.hold(1, input.coarse.rows(), out.rows());
  CHECK_FAILS(schedule.hold(1, input.coarse.rows(), out.rows()), "call 2 after advance 1");
  CHECK_FAILS(schedule.fuse({input.fine.rows(), input.coarse.rows()}, out.rows()), "hold or fuse");
  schedule.advance(4);
  schedule.advance(4);
  CHECK_FAILS(PooledInput(schedule, x), "call 2 after advance 3");
}

TEST_CASE("Schedule rejects invalid arguments, and names them") {
  Schedule<TwoScales, TestBackend> schedule(6);
  CHECK_FAILS(schedule.advance(7), "token_count must be in [0, 6], got 7");
  schedule.advance(6);
  DeviceMatrix rows(6, 16);
  DeviceMatrix out(6, 16);
  CHECK_FAILS(schedule.hold(2, rows.rows(), out.rows()), "branch must be in [0, 2), got 2");
  CHECK_FAILS(schedule.hold(1, rows.rows(), out.rows()), "is 6 x 16, but must be 2 x 16");
  CHECK_FAILS(schedule.hold(0, rows.rows(), rows.rows()), "out overlaps");
}

}  // namespace
}  // namespace msgla::test
