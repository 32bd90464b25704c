// Truncated backpropagation: training batches that continue the states of streams.
#include <cstdint>
#include <string>
#include <vector>

#include "support/gradients.hpp"
#include "support/reference_layers.hpp"

namespace msgla::test {
namespace {

/// Consecutive tokens of each stream, packed. An empty `mask` means no padding.
struct Segments {
  std::vector<int> offsets{0};
  Matrix x;
  std::vector<std::uint8_t> mask;
  BufferOn<TestBackend, std::uint8_t> device_mask;
  Padding padding;

  Segments(const std::vector<int>& lengths, int width, unsigned seed, bool has_padding,
           Padding padding_mode)
      : padding(padding_mode) {
    for (const int length : lengths) offsets.push_back(offsets.back() + length);
    Random random(seed);
    x = random.normal_matrix(offsets.back(), width);
    for (int t = 0; has_padding && t < offsets.back(); ++t) {
      mask.push_back(random.uniform_int(3) > 0 ? 1 : 0);
    }
    device_mask = upload(mask);
  }

  [[nodiscard]] Batch get_batch() const { return {offsets, {}, device_mask.span(), padding}; }

  /// The oracle's outputs for the input values["x"]. It continues `histories`, one per stream.
  template <class C>
  Matrix run_oracle(const TensorMap& values, std::vector<oracle::History>& histories) const {
    const Matrix input = oracle::reshape(values.at("x"), C::input_width);
    Matrix y = oracle::zeros(input.size(), C::output_width);
    oracle::Options options = make_oracle_options(C::layer);
    for (std::size_t i = 0; i < histories.size(); ++i) {
      std::vector<int> tokens;
      Matrix rows;
      oracle::Mask grid_mask;
      for (int t = offsets[i]; t < offsets[i + 1]; ++t) {
        const bool is_unmasked = mask.empty() || mask[t] != 0;
        if (!is_unmasked && padding == Padding::skip) continue;
        tokens.push_back(t);
        rows.push_back(input[t]);
        grid_mask.push_back(is_unmasked);
      }
      options.history = &histories[i];
      const Matrix outputs = AnyModelConfig<C>
                                 ? oracle::forward_stack(options, {&values}, rows, grid_mask)
                                 : oracle::forward_layer(options, {&values}, rows, grid_mask);
      for (std::size_t j = 0; j < tokens.size(); ++j) y[tokens[j]] = outputs[j];
    }
    return y;
  }
};

struct StreamOptions {
  std::vector<bool> has_padding{false, false, false};  // in each of the three batches
  Padding padding = Padding::skip;
  /// [batch][stream]. The first batch ends at every pooling phase, in and after the first window.
  std::vector<std::vector<int>> lengths{{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11},
                                        {5, 9, 4, 6, 7, 1, 0, 2, 3, 70, 8, 5},
                                        {4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4}};
};

/// Runs three batches. It checks the gradients of the second, and the third reads the state that
/// the second left. A stack recomputes its activations.
template <class C>
void check_truncated_backward(const std::string& name, const StreamOptions& options = {}) {
  CAPTURE(name);
  const auto& lengths = options.lengths;
  const LayerFixture<C> fixture;
  auto parameters = make_parameters<C>(fixture.tensors());
  auto trainable = [&] {
    if constexpr (AnyModelConfig<C>) {
      return TrainableStack<C, TestBackend>(parameters, {13, 130}, {}, Activations::recompute);
    } else {
      return TrainableLayer<C, TestBackend>(parameters, {13, 130});
    }
  }();
  States<C, TestBackend> states(static_cast<int>(lengths[0].size()));
  std::vector<oracle::History> histories(lengths[0].size());
  for (unsigned i = 0; i < lengths.size(); ++i) {
    CAPTURE(i);
    const Segments segments(lengths[i], C::input_width, i + 1, options.has_padding[i],
                            options.padding);
    TensorMap values = fixture.tensors();
    values["x"] = oracle::flatten(segments.x);
    const std::vector<oracle::History> initial_histories = histories;
    DeviceMatrix x(segments.x);
    DeviceMatrix y(std::ssize(segments.x), C::output_width);
    trainable.forward(states, x.rows(), y.rows(), segments.get_batch());
    CHECK_CLOSE(y.to_host(), segments.run_oracle<C>(values, histories));
    if (i != 1) continue;

    const Matrix dy = Random(9).normal_matrix(segments.x.size(), C::output_width);
    DeviceMatrix dx(std::ssize(dy), C::input_width);
    if constexpr (AnyModelConfig<C>) {
      trainable.backward(DeviceMatrix(dy).rows(), dx.rows());
    } else {
      trainable.backward(x.rows(), DeviceMatrix(dy).rows(), dx.rows());
    }
    TensorMap gradients = download_tensors(parameters.gradients());
    gradients["x"] = oracle::flatten(dx.to_host());
    if (!is_fp32) continue;
    check_finite_differences(values, gradients, [&](const TensorMap& perturbed) {
      std::vector<oracle::History> detached = initial_histories;  // from the unperturbed weights
      return weighted_sum(segments.run_oracle<C>(perturbed, detached), dy);
    });
  }
}

TEST_CASE("the oracle's history gives the outputs of the unsplit stream") {
  const LayerFixture<WithShortConv> fixture;
  const Matrix x = Random().normal_matrix(19, 64);
  oracle::History history;
  oracle::Options options = make_oracle_options(WithShortConv::layer);
  options.history = &history;
  Matrix y;
  for (const int end : {1, 3, 6, 13, 19}) {
    oracle::append(y, oracle::forward_layer(options, {&fixture.tensors()},
                                            oracle::slice(x, std::ssize(y), end)));
  }
  CHECK(y == fixture.compute_expected(x));
}

TEST_CASE("a layer continues its streams, and its gradients stop at their states") {
  check_truncated_backward<Tiny>("defaults");
  if constexpr (is_fp32) {
    check_truncated_backward<WithShortConv>("convolution", {{true, true, false}});
    check_truncated_backward<OddSized>("on the grid", {{true, true, true}, Padding::grid});
    check_truncated_backward<OddSized>("after the grid", {{true, false, false}, Padding::grid});
    check_truncated_backward<Small<LastTokenPooling>>("last token",
                                                      {{true, true, false}, Padding::grid});
  }
}

using FeatureModel = ModelConfig<Tiny, Blocks<2>, Mlp<96>, Inputs<13>, Outputs<1>>;

TEST_CASE("a stack continues its streams, and its gradients stop at their states") {
  check_truncated_backward<FeatureModel>("stack",
                                         {.lengths = {{4, 5, 6, 7}, {5, 4, 3, 2}, {4, 4, 4, 4}}});
}

TEST_CASE("a stack's truncated gradients do not depend on recomputation, or on earlier batches") {
  auto parameters = make_parameters<FeatureModel>(LayerFixture<FeatureModel>().tensors());
  DeviceMatrix x(Random(1).normal_matrix(14, 13));
  DeviceMatrix dy(Random(2).normal_matrix(14, 1));
  DeviceMatrix y(14, 1);
  const auto compute_gradients = [&](Activations activations) {
    TrainableStack<FeatureModel, TestBackend> stack(parameters, {2, 14}, {}, activations);
    const auto run_pass = [&](auto&... states) {
      parameters.gradients() = {};
      stack.forward(states..., x.rows(), y.rows());
      stack.backward(dy.rows());
      return download_tensors(parameters.gradients());
    };
    States<FeatureModel, TestBackend> states(2);
    const TensorMap from_zero = run_pass(states);
    TensorMap truncated = run_pass(states);
    CHECK(truncated != from_zero);
    CHECK(run_pass() == from_zero);
    return truncated;
  };
  CHECK(compute_gradients(Activations::keep) == compute_gradients(Activations::recompute));
}

TEST_CASE("training and inference continue each other's states") {
  const LayerFixture<Tiny> fixture;
  auto parameters = make_parameters<Tiny>(fixture.tensors());
  TrainableLayer<Tiny, TestBackend> trainable(parameters, {1, 9});
  Layer<Tiny, TestBackend> layer(parameters.weights());
  State<Tiny, TestBackend> state;
  const Matrix x = Random().normal_matrix(22, 64);
  Matrix y;
  const auto advance = [&](auto& runner, Index token_count) {
    const Index first = std::ssize(y);
    oracle::append(y, run_forward(runner, state, oracle::slice(x, first, first + token_count)));
  };
  for (int i = 0; i < 2; ++i) {
    for (int step = 0; step < 6; ++step) advance(layer, 1);  // a GPU defers these updates
    advance(trainable, 5);
  }
  CHECK_CLOSE(y, fixture.compute_expected(x));

  States<Tiny, TestBackend> pair(2);
  const Matrix rows = oracle::slice(x, 0, 8);
  CHECK_FAILS(run_forward(trainable, pair, rows), "at most 1 sequences, got 8 in 2");
  CHECK_FAILS(run_forward(trainable, state, rows, {std::vector{0, 3, 8}}),
              "offsets must have 2 entries for 1 sequences");
}

}  // namespace
}  // namespace msgla::test
