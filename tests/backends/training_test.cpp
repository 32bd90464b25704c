// Gradients of stacks and language models, and the optimizer.
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "support/gradients.hpp"
#include "support/models.hpp"

namespace msgla::test {
namespace {

struct TrainingBatch {
  std::vector<Token> tokens;
  std::vector<Token> targets;
  std::vector<int> offsets{0, 23, 40};

  explicit TrainingBatch(int vocab_size) {
    Random random;
    for (int t = 0; t < 40; ++t) {
      const Token token = random.uniform_int(vocab_size);
      tokens.push_back(t % 4 == 1 ? 1 : token);  // one token is frequent
      targets.push_back(t % 7 == 3 ? -1 : random.uniform_int(vocab_size));
    }
  }

  [[nodiscard]] double compute_loss(const detail::LayerSpec& spec, const TensorMap& values) const {
    double total = 0;
    for (int i = 0; i < 2; ++i) {
      const Matrix logits =
          oracle::compute_logits(make_oracle_options(spec), {&values},
                                 {&tokens[offsets[i]], tokens.data() + offsets[i + 1]});
      for (int t = offsets[i]; t < offsets[i + 1]; ++t) {
        if (targets[t] >= 0) total -= std::log(oracle::softmax(logits[t - offsets[i]])[targets[t]]);
      }
    }
    return total / 4;
  }

  template <class C>
  double accumulate(Parameters<C, TestBackend>& parameters,
                    Activations activations = Activations::keep) const {
    TrainableModel<C, TestBackend> model(parameters, {2, 40}, {}, activations);
    model.accumulate(tokens, targets, 0.25F, {offsets});
    return model.take_loss();
  }
};

TEST_CASE_TEMPLATE("a model's loss and gradients are the oracle's, with and without recomputation",
                   C, UntiedModel, TiedModel) {
  const LayerFixture<C> fixture;
  const TrainingBatch text(C::vocab);
  auto parameters = make_parameters<C>(fixture.tensors());
  CHECK_CLOSE({{text.accumulate(parameters)}}, {{text.compute_loss(C::layer, fixture.tensors())}});
  const TensorMap gradients = download_tensors(parameters.gradients());
  if (is_fp32) {
    check_finite_differences(fixture.tensors(), gradients, [&](const TensorMap& values) {
      return text.compute_loss(C::layer, values);
    });
  }
  parameters.gradients() = {};
  text.accumulate(parameters, Activations::recompute);
  CHECK(download_tensors(parameters.gradients()) == gradients);
}

TEST_CASE("the loss and its gradients are correct where exp(logits) overflows") {
  TensorMap values = LayerFixture<UntiedModel>().tensors();
  for (double& weight : values.at("lm_head.weight")) weight *= 32;
  const TrainingBatch text(UntiedModel::vocab);
  auto parameters = make_parameters<UntiedModel>(values);
  const double expected = text.compute_loss(UntiedModel::layer, values);
  REQUIRE(4 * expected / 34 > 44);  // the mean over the targets, so some take the slow path
  CHECK_CLOSE({{text.accumulate(parameters)}}, {{expected}});
  if (!is_fp32) return;
  check_finite_differences(
      values, download_tensors(parameters.gradients()),
      [&](const TensorMap& perturbed) { return text.compute_loss(UntiedModel::layer, perturbed); });
}

TEST_CASE("masked tokens are never read, and add no loss or gradient") {
  const LayerFixture<UntiedModel> fixture;
  const auto accumulate = [&](const std::vector<Token>& tokens, const std::vector<Token>& targets,
                              const std::vector<std::uint8_t>& mask) {
    auto parameters = make_parameters<UntiedModel>(fixture.tensors());
    TrainableModel<UntiedModel, TestBackend> model(parameters, {1, 8});
    model.accumulate(tokens, targets, 1, {.mask = upload(mask).span()});
    Matrix loss_and_gradients{{model.take_loss()}, {}};
    for (const auto& [name, values] : download_tensors(parameters.gradients())) {
      loss_and_gradients[1].insert(loss_and_gradients[1].end(), values.begin(), values.end());
    }
    return loss_and_gradients;
  };
  const Matrix expected = accumulate({4, 5, 6}, {5, 6, 7}, {});
  const Matrix actual = accumulate({-1, 9, 4, 999, 5, 6, 8, -1}, {3, 999, 5, 1, 6, 7, 2, 2},
                                   {0, 0, 1, 0, 1, 1, 0, 0});
  for (const int i : {0, 1}) CHECK_CLOSE({actual[i]}, {expected[i]});
}

TEST_CASE("a stack's gradients agree with finite differences, those of its projections too") {
  using C = ModelConfig<Tiny, Blocks<2>, Mlp<96>, Inputs<13>, Outputs<1>>;
  const LayerFixture<C> fixture;
  auto parameters = make_parameters<C>(fixture.tensors());
  TrainableStack<C, TestBackend> stack(parameters, {1, 33});
  const Matrix x = Random(1).normal_matrix(30, 13);
  const Matrix dy = Random(2).normal_matrix(30, 1);
  const auto pad_with_nan = [](Matrix rows) {
    rows.insert(rows.begin(), 3, oracle::Vector(rows[0].size(), quiet_nan));
    return DeviceMatrix(rows);
  };
  std::vector<std::uint8_t> mask(33, 1);
  std::fill_n(mask.begin(), 3, 0);
  DeviceMatrix y(33, 1);
  DeviceMatrix dx(33, 13);
  const auto compute_gradients = [&](Rows<Scalar> dx_rows) {
    parameters.gradients() = {};
    stack.forward(pad_with_nan(x).rows(), y.rows(), {.mask = upload(mask).span()});
    stack.backward(pad_with_nan(dy).rows(), dx_rows);
    return download_tensors(parameters.gradients());
  };
  TensorMap gradients = compute_gradients(dx.rows());
  CHECK(compute_gradients({}) == gradients);
  CHECK_CLOSE(oracle::slice(y.to_host(), 3, 33), fixture.compute_expected(x));
  CHECK(oracle::slice(y.to_host(), 0, 3) == oracle::zeros(3, 1));
  CHECK(oracle::slice(dx.to_host(), 0, 3) == oracle::zeros(3, 13));
  CHECK_FAILS(compute_gradients(y.rows()), "dx is 33 x 1, but must be 33 x 13");
  if (!is_fp32) return;

  TensorMap values = fixture.tensors();
  values["x"] = oracle::flatten(x);
  gradients["x"] = oracle::flatten(oracle::slice(dx.to_host(), 3, 33));
  check_finite_differences(values, gradients, [&](const TensorMap& perturbed) {
    return weighted_sum(oracle::forward_stack(make_oracle_options(C::layer), {&perturbed},
                                              oracle::reshape(perturbed.at("x"), 13)),
                        dy);
  });
}

Tensors<Tiny, TestBackend> make_filled_tensors(float value) {
  return Tensors<Tiny, TestBackend>([&](const TensorInfo& /*tensor*/, std::span<float> values) {
    std::ranges::fill(values, value);
  });
}

TEST_CASE("AdamW clips, corrects its bias, decays only matrices, and skips what is not finite") {
  Parameters<Tiny, TestBackend> parameters{InitialValues{}};
  const Recipe recipe{.steps = 10, .peak_rate = 0.1, .warmup_steps = 2};
  AdamW optimizer(parameters, recipe);
  TensorMap expected = download_tensors(parameters.values());
  double parameter_count = 0;
  for (const auto& entry : expected) parameter_count += static_cast<double>(entry.second.size());

  double first_moment = 0;
  double second_moment = 0;
  int step = 0;
  int update_count = 0;
  for (const float gradient : {1e-3F, NAN, -2.0F, INFINITY, 3e-3F}) {
    parameters.gradients() = make_filled_tensors(gradient);
    const StepReport report = optimizer.step();
    const double rate = recipe.compute_rate(step++);
    CHECK(report.rate == rate);
    CHECK(report.skipped == !std::isfinite(gradient));
    CHECK(download_tensors(parameters.gradients()) == download_tensors(make_filled_tensors(0)));
    if (report.skipped) continue;
    const double norm = std::abs(gradient) * std::sqrt(parameter_count);
    CHECK(report.gradient_norm == doctest::Approx(norm));
    const double clipped = gradient / std::max(norm, 1.0);
    first_moment = 0.9 * first_moment + 0.1 * clipped;
    second_moment = 0.95 * second_moment + 0.05 * clipped * clipped;
    ++update_count;
    const double change = first_moment / (1 - std::pow(0.9, update_count)) /
                          std::sqrt(second_moment / (1 - std::pow(0.95, update_count)));
    for (const TensorInfo& tensor : Parameters<Tiny, TestBackend>::tensors()) {
      const double decay = tensor.shape.size() > 1 ? 0.1 : 0;
      for (double& value : expected[tensor.name]) value -= rate * (change + decay * value);
    }
  }
  for (const auto& entry : download_tensors(parameters.values())) {
    CHECK(relative_error({entry.second}, Matrix(1, expected[entry.first])) <= 2e-5);
  }
}

TEST_CASE("the learning rate warms up, and decays on a cosine to a tenth") {
  const Recipe recipe{.steps = 105, .peak_rate = 2, .warmup_steps = 4};
  CHECK(recipe.compute_rate(0) == doctest::Approx(0.5));
  CHECK(recipe.compute_rate(3) == doctest::Approx(2));
  CHECK(recipe.compute_rate(54) == doctest::Approx(1.1));
  CHECK(recipe.compute_rate(104) == doctest::Approx(0.2));
  Parameters<Tiny, TestBackend> parameters{InitialValues{}};
  CHECK_FAILS(AdamW(parameters, {.peak_rate = -1}), "peak_rate");
}

TEST_CASE("initial values are the paper's") {
  const TensorMap layer = download_tensors(Parameters<Tiny, TestBackend>{InitialValues{}}.values());
  CHECK(layer.at("fuse.bias") == oracle::Vector{1, 0, 0});
  CHECK(layer.at("fuse.weight") == oracle::Vector(192, 0));
  const TensorMap model =
      download_tensors(Parameters<UntiedModel, TestBackend>{InitialValues{}}.values());
  CHECK(model.at("model.layers.0.attn.fuse.bias") == oracle::Vector(3, 0));
  CHECK(model.at("model.norm.weight") == oracle::Vector(64, 1));
  const oracle::Vector& head = model.at("lm_head.weight");
  CHECK(std::abs(std::sqrt(oracle::dot(head, head) / 72 / 64) - 0.02) < 1e-3);
}

TEST_CASE("one seed gives one model, in every weight format and in Parameters") {
  const Parameters<UntiedModel, TestBackend> parameters{InitialValues{3}};
  CHECK(Weights<UntiedModel, TestBackend>{InitialValues{3}}.get_fingerprint() ==
        parameters.get_fingerprint());
  CHECK(Weights<UntiedModel, TestBackend>{InitialValues{4}}.get_fingerprint() !=
        parameters.get_fingerprint());
#ifndef __CUDACC__
  CHECK(Weights<UntiedModel, CpuBf16>{InitialValues{3}}.get_fingerprint() ==
        parameters.get_fingerprint());
#endif
}

TEST_CASE("a model overfits one text, and inference uses its weights") {
  Parameters<UntiedModel, TestBackend> parameters{InitialValues{}};
  TrainableModel model(parameters, {1, 50});
  AdamW optimizer(parameters, {.steps = 80, .peak_rate = 1e-2, .warmup_steps = 5});
  Random random;
  std::vector<Token> text(51);
  for (Token& token : text) token = random.uniform_int(12);
  for (int step = 0; step < 80; ++step) {
    model.accumulate(std::span(text).first(50), std::span(text).last(50), 1.0F / 50);
    optimizer.step();
  }
  LanguageModel<UntiedModel, TestBackend, Chunkwise<>, 80> trained{parameters.weights()};
  State<UntiedModel, TestBackend> state;
  CHECK(score(trained, state, text) < 0.05);
  CHECK_FAILS(model.accumulate(std::vector{1}, std::vector{72}, 1), "target 72");
  CHECK_FAILS(model.accumulate(text, text, 1), "1 to 50 tokens");
}

}  // namespace
}  // namespace msgla::test
