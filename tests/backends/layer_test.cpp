// States, batches, padding and very large inputs in the layer.
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "support/allocations.hpp"
#include "support/padding.hpp"

TYPE_TO_STRING_AS("Tiny", msgla::test::Tiny);
TYPE_TO_STRING_AS("OddSized", msgla::test::OddSized);
TYPE_TO_STRING_AS("WithShortConv", msgla::test::WithShortConv);

namespace msgla::test {
namespace {

using oracle::append;
using oracle::slice;

/// With micro-batches of 160 tokens, so that short inputs span several.
template <class C, class A = Chunkwise<>>
using SmallLayer = Layer<C, TestBackend, A, 160>;

TEST_CASE_TEMPLATE("the layer is correct for gates of any strength", A, BOTH_ALGORITHMS) {
  const Matrix x = Random().normal_matrix(300, 64);
  for (const double logit : {-100.0, 0.0, 100.0}) {
    CAPTURE(logit);
    const LayerFixture<Tiny> fixture({.mean = logit, .standard_deviation = 0});
    SmallLayer<Tiny, A> layer{fixture.weights()};
    State<Tiny, TestBackend> state;
    CHECK_CLOSE(run_forward(layer, state, x), fixture.compute_expected(x));
  }
}

TEST_CASE_TEMPLATE("a sequence may be split anywhere, between any algorithms", C, Tiny, OddSized,
                   WithShortConv) {
  const LayerFixture<C> fixture;
  SmallLayer<C> chunkwise{fixture.weights()};
  SmallLayer<C, Recurrent> recurrent{fixture.weights()};
  const Matrix x =
      Random().normal_matrix(131 + 9, C::hidden);  // the last 9 rows check the final state
  const Matrix expected = fixture.compute_expected(x);
  DeviceMatrix in(x);
  for (int split = 0; split <= 131; ++split) {
    CAPTURE(split);
    State<C, TestBackend> state;
    DeviceMatrix out(std::ssize(x), C::hidden);
    const auto run_range = [&](auto& layer, int first, int end) {
      layer.forward(state, in.rows().slice(first, end - first),
                    out.rows().slice(first, end - first));
    };
    run_range(chunkwise, 0, split);
    split % 2 == 0 ? run_range(chunkwise, split, 131) : run_range(recurrent, split, 131);
    run_range(recurrent, 131, 140);
    CHECK_CLOSE(out.to_host(), expected);
  }
}

TEST_CASE_TEMPLATE("token-by-token steps match one forward call", C, Tiny, OddSized,
                   WithShortConv) {
  const LayerFixture<C> fixture;
  SmallLayer<C> layer{fixture.weights()};
  State<C, TestBackend> state;
  const Matrix x = Random().normal_matrix(40, C::hidden);
  DeviceMatrix rows(x);
  for (int t = 0; t < 40; ++t) {
    const std::span<Scalar, C::hidden> row(rows.rows()[t], C::hidden);
    layer.step(state, row, row);
  }
  CHECK_CLOSE(rows.to_host(), fixture.compute_expected(x));
}

TEST_CASE_TEMPLATE("step and forward never allocate", A, BOTH_ALGORITHMS) {
  const LayerFixture<WithShortConv> fixture;
  SmallLayer<WithShortConv, A> layer{fixture.weights()};
  State<WithShortConv, TestBackend> state;
  DeviceMatrix rows(Random().normal_matrix(500, 64));
  const std::span<Scalar, 64> frame(rows.rows()[0], 64);
  CHECK(count_allocations([&] { layer.step(state, frame, frame); }) == 0);
  CHECK(count_allocations([&] { layer.forward(state, rows.rows(), rows.rows()); }) == 0);
  CHECK(count_allocations([&] { static_cast<void>(rows.to_host()); }) > 0);
}

TEST_CASE_TEMPLATE("a long call may follow any number of steps", C, Tiny, OddSized) {
  const LayerFixture<C> fixture;
  SmallLayer<C> layer{fixture.weights()};
  const Matrix x = Random().normal_matrix(60, C::hidden);
  for (int step_count = 1; step_count <= 17; ++step_count) {
    CAPTURE(step_count);
    State<C, TestBackend> state;
    for (int t = 0; t < step_count; ++t) run_forward(layer, state, {x[t]});
    CHECK_CLOSE(run_forward(layer, state, slice(x, step_count, 60)),
                slice(fixture.compute_expected(x), step_count, 60));
  }
}

TEST_CASE_TEMPLATE("padding is never read", C, Tiny, OddSized, WithShortConv) {
  const LayerFixture<C> fixture;
  SmallLayer<C> chunkwise{fixture.weights()};
  SmallLayer<C, Recurrent> recurrent{fixture.weights()};
  Random random;
  const Matrix x = random.normal_matrix(400, C::hidden);
  std::vector<oracle::Mask> masks{oracle::Mask(400, false), oracle::Mask(400)};
  for (auto&& is_unmasked : masks.back()) is_unmasked = random.uniform_int(2) == 0;
  for (const int first : {0, 10, 158, 397}) {
    for (const int padding_length : {1, 2, 3}) {
      std::fill_n(masks.emplace_back(400, true).begin() + first, padding_length, false);
    }
  }
  masks.emplace_back(400, true);
  for (const int first : {0, 150, 325}) std::fill_n(masks.back().begin() + first, 75, false);
  for (const oracle::Mask& mask : masks) {
    const auto device_mask = upload_mask(mask);
    const auto run = [&](auto& layer, Padding padding) {
      State<C, TestBackend> state;
      return run_forward(layer, state, fill_padding_with_nan(x, mask),
                         {.mask = device_mask.span(), .padding = padding});
    };
    const Matrix expected_skip = compute_padded_expected(fixture, x, mask, Padding::skip);
    const Matrix expected_grid = fixture.compute_expected(x, mask);
    CHECK_CLOSE(run(chunkwise, Padding::skip), expected_skip);
    CHECK_CLOSE(run(recurrent, Padding::skip), expected_skip);
    CHECK_CLOSE(run(chunkwise, Padding::grid), expected_grid);
    CHECK_CLOSE(run(recurrent, Padding::grid), expected_grid);
  }
}

TEST_CASE_TEMPLATE("packed sequences are independent", A, BOTH_ALGORITHMS) {
  const LayerFixture<WithShortConv> fixture;
  SmallLayer<WithShortConv, A> layer{fixture.weights()};
  for (const std::vector<int>& offsets : {std::vector{0, 3, 3, 10}, {0, 70, 75, 400, 400, 531}}) {
    const Matrix x = Random().normal_matrix(offsets.back(), 64);
    Matrix expected;
    for (std::size_t i = 1; i < offsets.size(); ++i) {
      append(expected, fixture.compute_expected(slice(x, offsets[i - 1], offsets[i])));
    }
    States<WithShortConv, TestBackend> states(static_cast<int>(offsets.size()) - 1);
    CHECK_CLOSE(run_forward(layer, states, x, {.offsets = offsets}), expected);
  }
}

TEST_CASE_TEMPLATE("any subset of states advances, at any window offsets", A, BOTH_ALGORITHMS) {
  constexpr int state_count = 40;
  const LayerFixture<Tiny> fixture;
  SmallLayer<Tiny, A> layer{fixture.weights()};
  States<Tiny, TestBackend> states(state_count);
  Random random;
  std::vector<Matrix> inputs(state_count);
  std::vector<Matrix> outputs(state_count);
  for (int call = 0; call < 24; ++call) {
    std::vector<int> state_indices;
    std::vector<int> offsets{0};
    for (int state_index = state_count - 1; state_index >= 0;
         state_index -= 1 + random.uniform_int(call % 3 + 1)) {
      state_indices.push_back(state_index);
      offsets.push_back(offsets.back() + (call % 4 == 0 ? random.uniform_int(12) : 1));
    }
    const Matrix x = random.normal_matrix(offsets.back(), 64);
    const Matrix y = run_forward(layer, states, x, {.offsets = offsets, .streams = state_indices});
    for (std::size_t i = 0; i < state_indices.size(); ++i) {
      append(inputs[state_indices[i]], slice(x, offsets[i], offsets[i + 1]));
      append(outputs[state_indices[i]], slice(y, offsets[i], offsets[i + 1]));
    }
  }
  for (int i = 0; i < state_count; ++i)
    CHECK_CLOSE(outputs[i], fixture.compute_expected(inputs[i]));
}

TEST_CASE("a snapshot or a fork continues bitwise identically") {
  const LayerFixture<WithShortConv> fixture;
  SmallLayer<WithShortConv> layer{fixture.weights()};
  const Matrix x = Random().normal_matrix(12, 64);
  State<WithShortConv, TestBackend> state;
  run_forward(layer, state, slice(x, 0, 5));
  const State<WithShortConv, TestBackend> snapshot = state;
  const Matrix continuation = run_forward(layer, state, slice(x, 5, 12));
  state = snapshot;
  CHECK(run_forward(layer, state, slice(x, 5, 12)) == continuation);

  States<WithShortConv, TestBackend> pool(3);
  pool.restore(0, snapshot);
  pool.fork(0, 2);
  CHECK(run_forward(layer, pool, slice(x, 5, 12), {.streams = std::vector{2}}) == continuation);
  pool.snapshot(0, state);
  CHECK(run_forward(layer, state, slice(x, 5, 12)) == continuation);
}

TEST_CASE_TEMPLATE("NaN does not propagate to other states, and a reset clears it", A,
                   BOTH_ALGORITHMS) {
  const LayerFixture<Tiny> fixture;
  SmallLayer<Tiny, A> layer{fixture.weights()};
  States<Tiny, TestBackend> states(3);
  for (const int length : {3, 1, 21}) {
    const Matrix x = Random().normal_matrix(length, 64);
    Matrix batch = x;
    append(batch, fill_padding_with_nan(x, oracle::Mask(length, false)));
    append(batch, x);
    const Matrix y = run_forward(layer, states, batch);
    CHECK_CLOSE(slice(y, 0, length), fixture.compute_expected(x));
    CHECK_CLOSE(slice(y, Index{2} * length, Index{3} * length), fixture.compute_expected(x));
    states.reset(1);
    CHECK_CLOSE(run_forward(layer, states, x, {.streams = std::vector{1}}),
                fixture.compute_expected(x));
    states.reset();
  }
}

TEST_CASE("the layer works on strided rows and in place, and rejects a partly overlapping output") {
  const LayerFixture<Tiny> fixture;
  SmallLayer<Tiny> layer{fixture.weights()};
  State<Tiny, TestBackend> state;
  const Matrix strided = Random().normal_matrix(200, 80);
  const auto crop_columns = [](Matrix rows) {
    for (oracle::Vector& row : rows) row = {row.begin() + 8, row.begin() + 72};
    return rows;
  };
  DeviceMatrix rows(strided);
  const Rows<Scalar> view = rows.rows().columns(8, 64);
  CHECK_FAILS(layer.forward(state, view.slice(0, 100), view.slice(1, 100)), "overlaps the input");
  layer.forward(state, view, view);
  CHECK_CLOSE(crop_columns(rows.to_host()), fixture.compute_expected(crop_columns(strided)));
  CHECK(rows.to_host()[5][75] == strided[5][75]);
}

TEST_CASE("copied and moved layers, states and weights give the same results") {
  const LayerFixture<Tiny> fixture;
  const Matrix x = Random().normal_matrix(20, 64);
  Weights<Tiny, TestBackend> weights = fixture.weights();
  SmallLayer<Tiny> layer{weights};
  const Weights<Tiny, TestBackend> moved_weights = std::move(weights);
  SmallLayer<Tiny> copy = layer;
  SmallLayer<Tiny> moved = std::move(layer);
  State<Tiny, TestBackend> state;
  Matrix y = run_forward(copy, state, slice(x, 0, 7));
  // NOLINTNEXTLINE(performance-move-const-arg): a CUDA state is movable
  State<Tiny, TestBackend> moved_state = std::move(state);
  append(y, run_forward(moved, moved_state, slice(x, 7, 20)));
  CHECK_CLOSE(y, fixture.compute_expected(x));
}

TEST_CASE("an invalid batch is rejected, and changes no state") {
  const LayerFixture<Tiny> fixture;
  SmallLayer<Tiny> layer{fixture.weights()};
  States<Tiny, TestBackend> states(2);
  const Matrix x = Random().normal_matrix(7, 64);
  const auto run = [&](const Batch& batch) { run_forward(layer, states, x, batch); };
  const auto short_mask = upload_mask(oracle::Mask(3, true));
  CHECK_FAILS(run({}), "a multiple of the sequence count 2, got 7");
  CHECK_FAILS(run({.offsets = std::vector{0, 7}}), "offsets must have 3 entries for 2 sequences");
  CHECK_FAILS(run({.offsets = std::vector{0, 3, 6}}), "offsets must run from 0 to 7");
  CHECK_FAILS(run({.offsets = std::vector{0, 9, 7}}), "got 7 after 9");
  CHECK_FAILS(run({.streams = std::vector{2}}), "must be in [0, 2), got 2");
  CHECK_FAILS(run({.offsets = std::vector{0, 3, 7}, .streams = std::vector{1, 1}}),
              "streams must be distinct");
  CHECK_FAILS(run({.mask = short_mask.span()}), "mask must have 7 entries, one per token, got 3");
  CHECK_FAILS(run_forward(layer, states, Random().normal_matrix(2, 32)),
              "x is 2 x 32, but must be 2 x 64");
  CHECK_CLOSE(run_forward(layer, states, x, {.streams = std::vector{1}}),
              fixture.compute_expected(x));
}

TEST_CASE("a sequence of ten million tokens stays finite and correct" *
          doctest::test_suite("large")) {
  constexpr int length = 10'007;  // so that the calls start at every window offset
  const Matrix x = Random().normal_matrix(length, 64);
  const auto compute_last_output = [&](const LayerFixture<Tiny>& fixture) {
    Layer<Tiny, TestBackend> chunkwise{fixture.weights()};
    Layer<Tiny, TestBackend, Recurrent> recurrent{fixture.weights()};
    State<Tiny, TestBackend> state;
    DeviceMatrix in(x);
    DeviceMatrix out(length, 64);
    for (int call = 0; call < 1002; ++call) {
      call % 9 == 0 ? recurrent.forward(state, in.rows(), out.rows())
                    : chunkwise.forward(state, in.rows(), out.rows());
    }
    return out.to_host();
  };
  // The state decays within one call, so the oracle needs only the last two calls, which start at
  // window offset 0.
  const LayerFixture<Tiny> fast_decay({.mean = 0, .standard_deviation = 1});
  Matrix tail = x;
  append(tail, x);
  CHECK_CLOSE(compute_last_output(fast_decay),
              slice(fast_decay.compute_expected(tail), length, std::ssize(tail)));

  // With a decay of 1, the state sums all tokens, which overflows fp16.
  if (std::isfinite(round_to_scalar(1e30))) {
    const oracle::Vector y = oracle::flatten(compute_last_output(LayerFixture<Tiny>({100, 0})));
    CHECK(std::isnormal(oracle::dot(y, y)));
  }
}

TEST_CASE("the last rows of more than 2^31 values are correct" * doctest::test_suite("large")) {
  constexpr int tail_length = 150;
  constexpr int token_count = (1 << 25) + tail_length;
  const LayerFixture<Tiny> fixture;
  Layer<Tiny, TestBackend> layer{fixture.weights()};
  States<Tiny, TestBackend> states(2);
  BufferOn<TestBackend> values(std::size_t{token_count} * 64);
  const Rows<Scalar> rows{values.data(), token_count, 64};
  const Matrix x = Random().normal_matrix(tail_length, 64);
  DeviceMatrix last(x);
  TestBackend::Memory::copy(rows[token_count - tail_length], last.span().data(),
                            last.span().size_bytes());
  layer.forward(states, rows, rows,
                {.offsets = std::vector{0, token_count - tail_length, token_count}});
  TestBackend::Memory::copy(last.span().data(), rows[token_count - tail_length],
                            last.span().size_bytes());
  CHECK_CLOSE(last.to_host(), fixture.compute_expected(x));
}

}  // namespace
}  // namespace msgla::test
