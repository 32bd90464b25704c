// The layer's gradients against the oracle, finite differences, and the reference code's.
#include <cstdint>
#include <string>
#include <vector>

#include "msgla/io.hpp"
#include "oracle/gradients.hpp"
#include "support/data.hpp"
#include "support/gradients.hpp"
#include "support/reference_layers.hpp"

namespace msgla::test {
namespace {

using oracle::append;
using oracle::slice;

/// The parameters' gradients, and that of the input under the name "x".
template <class C>
TensorMap compute_gradients(Parameters<C, TestBackend>& parameters, int sequence_count,
                            const Matrix& x, const Matrix& dy, const Batch& batch = {}) {
  TrainableLayer<C, TestBackend> layer(parameters, {sequence_count, static_cast<int>(x.size())});
  DeviceMatrix in(x);
  DeviceMatrix d(dy);
  layer.forward(in.rows(), DeviceMatrix(std::ssize(x), C::hidden).rows(), batch);
  layer.backward(in.rows(), d.rows(), d.rows());
  TensorMap gradients = download_tensors(parameters.gradients());
  gradients["x"] = oracle::flatten(d.to_host());
  return gradients;
}

void check_gradients(const TensorMap& actual, const TensorMap& expected) {
  REQUIRE(actual.size() == expected.size());
  for (const auto& entry : expected) {
    CAPTURE(entry.first);
    CHECK(relative_error({actual.at(entry.first)}, Matrix(1, entry.second)) <=
          layer_gradient_tolerance);
  }
}

/// With all values rounded as the backend rounds its inputs.
template <class C>
void check_against_oracle(const TensorMap& tensors, int sequence_count, const Matrix& x,
                          const Matrix& dy) {
  TensorMap values = tensors;
  for (auto& entry : values) entry.second = oracle::map({entry.second}, round_to_scalar)[0];
  oracle::LayerBackward expected;
  Matrix dx;
  const Index length = std::ssize(x) / sequence_count;
  for (Index first = 0; first < std::ssize(x); first += length) {
    const auto get_sequence = [&](const Matrix& packed) {
      return oracle::map(slice(packed, first, first + length), round_to_scalar);
    };
    append(dx, expected.run(make_oracle_options(C::layer), {&values}, get_sequence(x),
                            get_sequence(dy)));
  }
  expected.gradients["x"] = oracle::flatten(dx);
  auto parameters = make_parameters<C>(values);
  check_gradients(compute_gradients(parameters, sequence_count, x, dy), expected.gradients);
}

// The inputs avoid the cancellation that layer_fixture.hpp describes, which inflates dq and dk.
TEST_CASE("the gradients at the paper's shape are the oracle's") {
  using C = Config<Hidden<1024>>;
  check_against_oracle<C>(LayerFixture<C>().tensors(), 2, Random(3).normal_matrix(270, 1024),
                          Random(2).normal_matrix(270, 1024));
}

/// Three packed sequences, with NaN in any padding.
template <class C>
void check_option(const std::string& name, bool has_padding = false,
                  Padding padding = Padding::skip) {
  CAPTURE(name);
  const std::vector<int> offsets{0, 70, 70, 73, 96};
  Random random;
  Matrix x = random.normal_matrix(96, C::hidden);
  const Matrix dy = random.normal_matrix(96, C::hidden);
  std::vector<std::uint8_t> mask(96, 1);
  const LayerFixture<C> fixture;
  TensorMap values = fixture.tensors();
  values["x"] = oracle::flatten(x);
  Matrix dy_with_nan = dy;
  for (int t = 0; has_padding && t < 96; ++t) {
    const bool is_in_long_run = t % 42 < 12;  // at the start, in the middle and at the end
    if (random.uniform_int(3) > 0 && !is_in_long_run) continue;
    mask[t] = 0;
    x[t] = dy_with_nan[t] = oracle::Vector(C::hidden, quiet_nan);
  }

  const auto loss = [&](const TensorMap& perturbed) {
    const Matrix rows = oracle::reshape(perturbed.at("x"), C::hidden);
    double total = 0;
    for (std::size_t i = 0; i + 1 < offsets.size(); ++i) {
      Matrix sequence;
      Matrix weights;
      oracle::Mask grid_mask;
      for (int t = offsets[i]; t < offsets[i + 1]; ++t) {
        if (mask[t] == 0 && padding == Padding::skip) continue;
        sequence.push_back(rows[t]);
        weights.push_back(dy[t]);
        grid_mask.push_back(mask[t] != 0);
      }
      total += weighted_sum(
          oracle::forward_layer(make_oracle_options(C::layer), {&perturbed}, sequence, grid_mask),
          weights);
    }
    return total;
  };
  auto parameters = make_parameters<C>(fixture.tensors());
  const auto device_mask = upload(has_padding ? mask : std::vector<std::uint8_t>{});
  check_finite_differences(
      values,
      compute_gradients(parameters, 4, x, dy_with_nan, {offsets, {}, device_mask.span(), padding}),
      loss);
}

TEST_CASE("each option's gradients agree with finite differences" * doctest::skip(!is_fp32)) {
  if constexpr (is_fp32) {
    check_option<Tiny>("defaults");
    check_option<Tiny>("skipped padding", true);
    check_option<OddSized>("odd sizes, with padding on the grid", true, Padding::grid);
    check_option<Small<Scales<1>>>("plain GLA");
    check_option<Small<MeanFusion>>("mean fusion");
    check_option<Small<LastTokenPooling>>("last token");
    check_option<Small<LastTokenPooling>>("last token, on the grid", true, Padding::grid);
    check_option<WithShortConv>("convolution", true);
    check_option<Ungated>("no gate or norm weight");
    check_option<Clamped>("clamped gates");
    check_option<Small<Scales<5>, ShortConv<2>, FeatureMap<Activation::silu>>>("silu");
    check_option<Small<Scales<2, 4>, FeatureMap<Activation::sigmoid>>>("sigmoid");
  }
}

TEST_CASE("gradients accumulate over passes, and a pass reads no stale activations") {
  const LayerFixture<Tiny> fixture;
  auto parameters = make_parameters<Tiny>(fixture.tensors());
  TrainableLayer<Tiny, TestBackend> layer(parameters, {2, 200});
  DeviceMatrix x(Random(1).normal_matrix(134, 64));
  DeviceMatrix dy(Random(2).normal_matrix(134, 64));
  DeviceMatrix out(134, 64);
  const auto run_pass = [&](Rows<const Scalar> in) {
    layer.forward(in, out.rows(), {});
    layer.backward(in, dy.rows(), out.rows());
    return download_tensors(parameters.gradients());
  };
  const TensorMap single_pass = run_pass(x.rows());
  DeviceMatrix nan_input(200, 64);
  DeviceMatrix nan_output(200, 64);
  layer.forward(nan_input.rows(), nan_output.rows());
  layer.backward(nan_input.rows(), nan_output.rows(), nan_output.rows());
  parameters.gradients() = {};
  CHECK(run_pass(x.rows()) == single_pass);
  TensorMap doubled = single_pass;
  for (auto& entry : doubled)
    entry.second = oracle::map({entry.second}, [](double g) { return 2 * g; })[0];
  check_gradients(run_pass(x.rows()), doubled);
}

TEST_CASE("a trainable layer gives the layer's output, and rejects invalid arguments") {
  const LayerFixture<Tiny> fixture;
  auto parameters = make_parameters<Tiny>(fixture.tensors());
  TrainableLayer<Tiny, TestBackend> layer(parameters, {1, 50});
  DeviceMatrix x(Random().normal_matrix(50, 64));
  DeviceMatrix y(50, 64);
  CHECK_FAILS(layer.backward(x.rows(), y.rows(), y.rows()), "needs a forward pass");
  CHECK_FAILS(layer.forward(x.rows(), x.rows()), "y overlaps x");
  CHECK_FAILS(layer.forward(x.rows(), y.rows(), {std::vector{0, 9, 50}}),
              "at most 1 sequences, got 50 in 2");
  layer.forward(x.rows(), y.rows());
  CHECK_CLOSE(y.to_host(), fixture.compute_expected(x.to_host()));
  CHECK_FAILS(layer.backward(x.rows(), y.rows().slice(0, 9), y.rows()), "dy is 9 x 64");
  layer.backward(x.rows(), y.rows(), y.rows());
  CHECK_FAILS(layer.backward(x.rows(), y.rows(), y.rows()), "needs a forward pass");
}

template <class C>
void check_reference_layer(const std::string& name) {
  CAPTURE(name);
  const auto directory = get_data_directory() / "layers" / name;
  const SafeTensors reference(directory / "case.safetensors");
  const auto read_values = [&](const std::string& tensor) {
    const std::vector<float> stored = reference.read<float>(tensor);
    return oracle::Vector(stored.begin(), stored.end());
  };
  const Matrix x = oracle::reshape(read_values("x"), C::hidden);
  const Matrix dy = oracle::reshape(read_values("dy"), C::hidden);
  const int sequence_count = reference.shape("x")[0];
  auto parameters = load<Parameters<C, TestBackend>>(directory);
  if (name == "s124")
    check_against_oracle<C>(download_tensors(parameters.values()), sequence_count, x, dy);
  if (!is_fp32) return;  // rounding the inputs changes some of these by a third

  TensorMap expected{{"x", read_values("dx")}};
  for (const TensorInfo& tensor : Parameters<C, TestBackend>::tensors()) {
    const std::string key = "grad." + tensor.name;
    expected[tensor.name] = read_values(
        reference.contains(key) ? key : key.substr(0, key.find("g_norm")) + "g_norm.weight");
  }
  const auto mask = upload(reference.contains("mask") ? reference.read<std::uint8_t>("mask")
                                                      : std::vector<std::uint8_t>{});
  check_gradients(compute_gradients(parameters, sequence_count, x, dy,
                                    {.mask = mask.span(), .padding = Padding::grid}),
                  expected);
}

TEST_CASE("each reference layer gives its reference gradients" * doctest::test_suite("reference")) {
  if constexpr (is_fp32) {
    for_each_reference_layer(
        []<class C>(C /*config*/, const char* name) { check_reference_layer<C>(name); });
  } else {
    check_reference_layer<Tiny>("s124");
  }
}

}  // namespace
}  // namespace msgla::test
