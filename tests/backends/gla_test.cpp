// The attention operator against the oracle.
#include <cmath>
#include <cstddef>
#include <limits>
#include <type_traits>
#include <vector>

#include "oracle/oracle.hpp"
#include "support/gla_problem.hpp"

namespace msgla::test {
namespace {

using oracle::slice;

/// By default, the CPU uses no chunks for small heads.
using AlwaysChunkwise =
    std::conditional_t<detail::HostBackend<TestBackend>, Chunkwise<16>, Chunkwise<>>;

template <int DK, int DV>
struct Problem : GlaProblem {
  Problem(int heads, const std::vector<int>& lengths) : GlaProblem(DK, DV, heads, lengths) {}

  struct Result {
    Matrix out;
    Matrix states;
  };

  [[nodiscard]] Result compute_expected() const {
    Result result;
    for (int i = 0; i + 1 < std::ssize(offsets); ++i) {
      Matrix state = get_state(i, states);
      oracle::append(result.out, oracle::gla(get_rows(i, q), get_rows(i, k), get_rows(i, v),
                                             get_rows(i, log_gate), DK, state));
      oracle::append(result.states, state);
    }
    return result;
  }

  template <Algorithm A>
  [[nodiscard]] Result run(int max_batch_tokens = 8192) const {
    Gla<DK, DV, TestBackend, A> gla(head_count, {}, max_batch_tokens);
    DeviceMatrix out(offsets.back(), Index{head_count} * DV);
    DeviceMatrix<float> device_states(states);
    gla.forward({DeviceMatrix(q).rows(), DeviceMatrix(k).rows(), DeviceMatrix(v).rows(),
                 DeviceMatrix(log_gate).rows()},
                device_states.span(), out.rows(), {.offsets = offsets});
    return {out.to_host(), device_states.to_host()};
  }

  template <Algorithm A>
  void check(int max_batch_tokens = 8192) const {
    CAPTURE(DK);
    CAPTURE(DV);
    const Result actual = run<A>(max_batch_tokens);
    const Result expected = compute_expected();
    CHECK_CLOSE(actual.out, expected.out);
    CHECK_CLOSE(actual.states, expected.states);
  }
};

TEST_CASE_TEMPLATE("Gla takes any head size, from a random state", A, Recurrent, AlwaysChunkwise) {
  Problem<1, 1>(3, {70}).check<A>();
  Problem<8, 16>(4, {131}).check<A>();
  Problem<36, 72>(2, {131}).check<A>();
  Problem<128, 256>(2, {200, 3}).check<A>();
  Problem<256, 512>(1, {131}).check<A>();
  Problem<328, 24>(2, {70}).check<A>();
}

TEST_CASE_TEMPLATE("Gla takes lengths around the chunk size", A, Recurrent, AlwaysChunkwise) {
  for (const int length : {1, 2, 5, 15, 16, 17, 63, 64, 65, 128, 129}) {
    CAPTURE(length);
    Problem<8, 16>(2, {length}).check<A>();
  }
}

TEST_CASE_TEMPLATE("Gla runs packed sequences independently", A, Recurrent, AlwaysChunkwise) {
  Problem<8, 16>(2, {3, 0, 7}).check<A>();
  Problem<36, 72>(2, {100, 0, 1, 64, 300, 63, 0}).check<A>();
  Problem<8, 16>(1, std::vector<int>(300, 9)).check<A>();
}

TEST_CASE_TEMPLATE("Gla carries the state through long sequences", A, Recurrent, AlwaysChunkwise) {
  const Problem<8, 16> problem(2, {5000, 70, 2100});
  problem.check<A>();
  problem.check<A>(1000);
  Problem<128, 256>(1, {1500}).check<A>();
}

TEST_CASE_TEMPLATE("Gla does not decay its state at a log-gate of 0", A, Recurrent,
                   AlwaysChunkwise) {
  Problem<8, 16> problem(1, {3000});
  problem.log_gate = oracle::zeros(3000, 8);
  problem.check<A>();
}

TEST_CASE_TEMPLATE("Gla resets its state at an unbounded log-gate", A, Recurrent, AlwaysChunkwise) {
  const Problem<8, 16> original(2, {150});
  for (const double extreme : {-1e30, -std::numeric_limits<double>::infinity()}) {
    for (const int row : {37, 64, 90}) {
      Problem<8, 16> problem = original;
      problem.log_gate[row].assign(16, extreme);
      problem.check<A>();
      CHECK(slice(problem.run<A>().out, 0, row) == slice(original.run<A>().out, 0, row));
    }
  }
}

TEST_CASE("Gla is bitwise deterministic") {
  const Problem<128, 256> problem(2, {1500, 100});
  CHECK(problem.run<Chunkwise<>>().out == problem.run<Chunkwise<>>().out);
}

TEST_CASE("Gla rejects invalid arguments, and names them") {
  Gla<8, 16, TestBackend> gla(1);
  DeviceMatrix keys(4, 8);
  DeviceMatrix values(4, 16);
  DeviceMatrix out(4, 16);
  DeviceMatrix<float> state(8, 16);
  const GlaInputs<Scalar> in{keys.rows(), keys.rows(), values.rows(), keys.rows()};
  CHECK_FAILS(gla.forward(in, state.span(), keys.rows()), "out is 4 x 8, but must be 4 x 16");
  CHECK_FAILS(gla.forward(in, state.span(), values.rows()), "out overlaps v");
  CHECK_FAILS(gla.forward(in, state.span().first(100), out.rows()),
              "must be a positive multiple of 128");
  CHECK_FAILS((Gla<8, 16, TestBackend>(0)), "head_count must be at least 1, got 0");
}

}  // namespace
}  // namespace msgla::test
