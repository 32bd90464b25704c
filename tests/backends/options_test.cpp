// Each option of the layer against the oracle, and against the reference code's outputs.
#include <cstdint>
#include <string>
#include <vector>

#include "msgla/io.hpp"
#include "support/data.hpp"
#include "support/reference_layers.hpp"

namespace msgla::test {
namespace {

/// Calls check(layer) for each algorithm.
template <class C, class Check>
void for_each_layer(const Weights<C, TestBackend>& weights, Check check) {
  check(Layer<C, TestBackend, Recurrent, 512>{weights});
  check(Layer<C, TestBackend, Chunkwise<>, 512>{weights});
}

template <class C>
void check_against_oracle(const std::string& name, int token_count = 150) {
  CAPTURE(name);
  const LayerFixture<C> fixture;
  const Matrix x = Random().normal_matrix(token_count, C::hidden);
  const Matrix expected = fixture.compute_expected(x);
  for_each_layer(fixture.weights(), [&](auto layer) {
    State<C, TestBackend> state;
    CHECK_CLOSE(run_forward(layer, state, x), expected);
  });
}

TEST_CASE("each option gives the oracle's result") {
  check_against_oracle<Tiny>("defaults");
  check_against_oracle<OddSized>("odd sizes");
  check_against_oracle<Small<Scales<1>>>("plain GLA");
  check_against_oracle<Small<Scales<2, 4>>>("no scale of 1");
  check_against_oracle<Small<Scales<8, 1, 2, 4>>>("four scales out of order");
  check_against_oracle<Small<MeanFusion>>("mean fusion");
  check_against_oracle<WithShortConv>("convolution");
  check_against_oracle<Ungated>("no gate or norm weight");
  check_against_oracle<Clamped>("clamped gates");
  check_against_oracle<Small<Scales<5>, ShortConv<1>, FeatureMap<Activation::silu>>>("silu");
  check_against_oracle<Small<FeatureMap<Activation::sigmoid>, NormEps<0.5>>>("sigmoid");
}

TEST_CASE(
    "last-token pooling gives the oracle's result, across calls and with padding on the grid") {
  using C = Small<LastTokenPooling>;
  check_against_oracle<C>("one call");
  const LayerFixture<C> fixture;
  Random random;
  const Matrix x = random.normal_matrix(70, C::hidden);
  std::vector<std::uint8_t> host_mask(70);
  for (std::uint8_t& token : host_mask) token = random.uniform_int(2);
  const auto mask = upload(host_mask);
  for_each_layer(fixture.weights(), [&](auto layer) {
    State<C, TestBackend> state;
    Matrix y;
    for (int first = 0; first < 70; first += 7) {
      const Batch batch{.mask = mask.span().subspan(first, 7), .padding = Padding::grid};
      oracle::append(y, run_forward(layer, state, oracle::slice(x, first, first + 7), batch));
    }
    CHECK_CLOSE(y, fixture.compute_expected(x, {host_mask.begin(), host_mask.end()}));
  });
}

TEST_CASE("an observer receives the router's weights and the gates of each micro-batch") {
  const LayerFixture<OddSized> fixture;
  const oracle::Tensors tensors{&fixture.tensors()};
  constexpr int token_count = 600;
  const Matrix x = Random().normal_matrix(token_count, OddSized::hidden);
  Matrix routes = oracle::linear(x, tensors["fuse.weight"], tensors["fuse.bias"]);
  for (oracle::Vector& row : routes) row = oracle::softmax(row);
  const Matrix pooled_gates = oracle::compute_log_gates(
      make_oracle_options(OddSized::layer), tensors.with_prefix("branches.0"),
      oracle::pool(x, oracle::Mask(token_count, true), 3).rows);
  Matrix gates = oracle::zeros(token_count, OddSized::layer.key_dim);
  for (int t = 2; t < token_count; t += 3) gates[t] = pooled_gates[t / 3];

  for_each_layer(fixture.weights(), [&](auto layer) {
    State<OddSized, TestBackend> state;
    DeviceMatrix rows(x);
    DeviceMatrix<float> observed_routes(token_count, OddSized::branch_count);
    DeviceMatrix<float> observed_gates(token_count, OddSized::layer.key_dim);
    layer.forward(state, rows.rows(), rows.rows(), {}, [&](const auto& probe) {
      probe.routes(observed_routes.rows().slice(probe.first_token, probe.tokens()));
      probe.log_gates(0, observed_gates.rows().slice(probe.first_token, probe.tokens()));
      CHECK_FAILS(probe.routes(observed_routes.rows()), "routes is 600 x 2, but must be");
      CHECK_FAILS(probe.log_gates(2, observed_gates.rows()), "branch must be in [0, 2), got 2");
    });
    CHECK_CLOSE(observed_routes.to_host(), routes);
    CHECK_CLOSE(observed_gates.to_host(), gates);
  });
}

TEST_CASE("the paper's shape gives the oracle's result") {
  check_against_oracle<Config<Hidden<1024>>>("hidden 1024", 270);
}

template <class C>
void check_reference_layer(const std::string& name) {
  CAPTURE(name);
  const auto directory = get_data_directory() / "layers" / name;
  const SafeTensors reference(directory / "case.safetensors");
  const auto read_rows = [&](const char* tensor) {
    return oracle::reshape(reference.read<float>(tensor), C::hidden);
  };
  const auto weights = load<Weights<C, TestBackend>>(directory);
  const bool has_padding = reference.contains("mask");
  const auto mask =
      upload(has_padding ? reference.read<std::uint8_t>("mask") : std::vector<std::uint8_t>{});
  for_each_layer(weights, [&](auto layer) {
    const auto run = [&](Padding padding) {
      States<C, TestBackend> states(reference.shape("x")[0]);
      return run_forward(layer, states, read_rows("x"), {.mask = mask.span(), .padding = padding});
    };
    CHECK_CLOSE(run(Padding::skip), read_rows("y"));
    if (has_padding) CHECK_CLOSE(run(Padding::grid), read_rows("y_grid"));
  });
}

TEST_CASE("each reference layer gives its reference output" * doctest::test_suite("reference")) {
  for_each_reference_layer(
      []<class C>(C /*config*/, const char* name) { check_reference_layer<C>(name); });
}

}  // namespace
}  // namespace msgla::test
