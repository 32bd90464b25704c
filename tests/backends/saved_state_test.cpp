// Saved states. state-v1.bin and state-v2.bin hold a CrossBackendModel state after 5 rows of
// `make_input()`, inside a pooling window. The CPU backend wrote them. All releases load them.
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu_continuation.hpp"
#include "support/golden_files.hpp"
#include "support/layer_fixture.hpp"

namespace msgla::test {
namespace {

using oracle::slice;
using Bytes = std::vector<std::byte>;
using TestState = State<CrossBackendModel, TestBackend>;

Matrix make_input() {
  return oracle::reshape(make_exact_tensors({{"x", {24, CrossBackendModel::hidden}}}).at("x"),
                         CrossBackendModel::hidden);
}

Bytes read_golden_state(int version = 2) {
  const std::string text =
      read_file_contents(MSGLA_TEST_FIXTURES "/state-v" + std::to_string(version) + ".bin");
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

template <class S>
Bytes save_state(const S& state, const auto& weights) {
  Bytes bytes(S::saved_bytes);
  state.save(bytes, weights);
  return bytes;
}

TEST_CASE("a saved state moves between the CPU and this backend in both directions") {
  const auto tensors = make_exact_tensors(Weights<CrossBackendModel, TestBackend>::tensors());
  const Matrix x = make_input();
  const Matrix expected =
      oracle::forward_stack(make_oracle_options(CrossBackendModel::layer), {&tensors}, x);
  const Weights<CrossBackendModel, TestBackend> weights(fill_exact_values);
  Stack<CrossBackendModel, TestBackend, Recurrent, 12> stack{weights};
  TestState state;
  state.load(read_golden_state(), weights);
  CHECK((save_state(state, weights) == read_golden_state()));
  CHECK_CLOSE(run_forward(stack, state, slice(x, 5, 13)), slice(expected, 5, 13));

  Bytes bytes = save_state(state, weights);
  const oracle::Vector middle = oracle::flatten(slice(x, 13, 17));
  std::vector<float> rows(middle.begin(), middle.end());
  continue_on_cpu(bytes, {rows.data(), 4, CrossBackendModel::hidden});
  CHECK_CLOSE(oracle::reshape(rows, CrossBackendModel::hidden), slice(expected, 13, 17));

  States<CrossBackendModel, TestBackend> pool(3);
  pool.load(1, bytes, weights);
  const Matrix last = run_forward(stack, pool, slice(x, 17, 24), {.streams = std::vector{1}});
  CHECK_CLOSE(last, slice(expected, 17, 24));
  state.load(bytes, weights);
  CHECK(run_forward(stack, state, slice(x, 17, 24)) == last);
  pool.save(1, bytes, weights);
  CHECK((bytes == save_state(state, weights)));
  for (const int unused_index : {0, 2}) {
    pool.save(unused_index, bytes, weights);
    CHECK((bytes == save_state(TestState{}, weights)));
  }
}

TEST_CASE("version 1 loads, also from the start of a buffer of saved_bytes") {
  const Weights<CrossBackendModel, TestBackend> weights(fill_exact_values);
  Bytes bytes = read_golden_state(1);
  for (const std::size_t size : {bytes.size(), TestState::saved_bytes}) {
    bytes.resize(size, std::byte{0xff});
    TestState state;
    state.load(bytes, weights);
    CHECK((save_state(state, weights) == read_golden_state()));
  }
}

TEST_CASE("a state is rejected after any one tensor has changed") {
  const Bytes bytes = read_golden_state();
  TestState state;
  for (const char* name : {"1.attn.branches.0.o_proj.weight", "model.norm.weight"}) {
    const Weights<CrossBackendModel, TestBackend> changed(
        [&](const TensorInfo& tensor, std::span<float> values) {
          fill_exact_values(tensor, values);
          if (tensor.name.ends_with(name)) values.back() += 1;
        });
    CHECK(!TestState::can_load(bytes, changed));
    CHECK_FAILS(state.load(bytes, changed), "was produced by other weights");
  }

  // A view of bare bytes has no checkpoint's fingerprint, so those bytes are hashed.
  const Weights<CrossBackendModel, TestBackend> weights(fill_exact_values);
  const WeightsView<CrossBackendModel, TestBackend> raw_view{
      WeightsView<CrossBackendModel, TestBackend>(weights).data};
  CHECK(TestState::can_load(save_state(state, raw_view), raw_view));
  CHECK(!TestState::can_load(save_state(state, raw_view), without_branch(raw_view, 0)));
}

TEST_CASE("a layer's state continues bitwise identically, at any save position") {
  const LayerFixture<WithShortConv> fixture;
  Layer<WithShortConv, TestBackend, Recurrent, 160> layer{fixture.weights()};
  const Matrix x = Random().normal_matrix(16, 64);
  State<WithShortConv, TestBackend> loaded;
  for (int split = 1; split <= 8; ++split) {
    State<WithShortConv, TestBackend> state;
    run_forward(layer, state, slice(x, 0, split));
    loaded.load(save_state(state, fixture.weights()), fixture.weights());
    CHECK(run_forward(layer, loaded, slice(x, split, 16)) ==
          run_forward(layer, state, slice(x, split, 16)));
  }
}

TEST_CASE("corrupt or mismatched bytes are rejected with their cause, and the state is unchanged") {
  const Weights<CrossBackendModel, TestBackend> weights(fill_exact_values);
  const Bytes valid = read_golden_state();
  TestState state;
  state.load(valid, weights);
  const auto check_rejected = [&](const Bytes& bytes, const char* cause) {
    CHECK(!TestState::can_load(bytes, weights));
    CHECK_FAILS(state.load(bytes, weights), cause);
  };
  const auto replace_word = [&](std::size_t index, std::int32_t value) {
    Bytes bytes = valid;
    std::memcpy(&bytes[4 * index], &value, 4);
    const auto checksum =
        detail::compute_checksum<std::uint32_t>(std::span(bytes).first(valid.size() - 16));
    std::memcpy(&bytes[valid.size() - 16], checksum.data(), 16);
    return bytes;
  };
  check_rejected({}, "is truncated");
  check_rejected({valid.begin(), valid.end() - 1}, "is truncated");
  check_rejected(Bytes(valid.size(), std::byte{0xff}), "does not start with `msgla-st`");
  check_rejected(replace_word(2, 3), "has version 3");
  check_rejected(replace_word(19, 2), "is of another config: it differs in scales");
  check_rejected(replace_word(22, 3), "branch 0 has 2 tokens at window offset 3");
  check_rejected(replace_word(23, -1), "branch 0 has -1 tokens at window offset 2");
  check_rejected(save_state(State<Tiny, TestBackend>{}, weights), "differs in hidden_size");
  check_rejected(
      save_state(State<Config<Hidden<60>, Scales<3, 1>, KeyDim<12>, ValueDim<22>, LastTokenPooling>,
                       TestBackend>{},
                 weights),
      "pool_mode");
  check_rejected(save_state(State<OddSized, TestBackend>{}, weights), "differs in conv_size");
  check_rejected(save_state(State<CrossBackendModel::LayerConfig, TestBackend>{}, weights),
                 "differs in num_hidden_layers");
  for (std::size_t i = 12; i < valid.size(); i += 13) {
    Bytes flipped = valid;
    flipped[i] ^= std::byte{1} << i % 8;
    check_rejected(flipped, "does not match its checksum");
  }
  CHECK(TestState::can_load(valid, weights));
  CHECK((save_state(state, weights) == valid));

  Bytes small(10);
  CHECK_FAILS(state.save(small, weights), "bytes, got 10");
  States<CrossBackendModel, TestBackend> pool(2);
  CHECK_FAILS(pool.load(2, valid, weights), "must be in [0, 2), got 2");
}

}  // namespace
}  // namespace msgla::test
