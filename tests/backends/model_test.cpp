// Stacks of blocks and language models against the oracle.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "support/allocations.hpp"
#include "support/models.hpp"

namespace msgla::test {
namespace {

using oracle::slice;

using FeatureModel = ModelConfig<WithShortConv, Blocks<3>, Mlp<96>, Inputs<13>, Outputs<1>>;

TEST_CASE_TEMPLATE("a stack runs on feature vectors, between its projections", A, BOTH_ALGORITHMS) {
  const LayerFixture<FeatureModel> fixture;
  Stack<FeatureModel, TestBackend, A, 80> stack{fixture.weights()};
  State<FeatureModel, TestBackend> state;
  Matrix x = Random().normal_matrix(131, 13);
  const Matrix expected = fixture.compute_expected(x);
  DeviceMatrix in(x);
  DeviceMatrix out(131, 1);
  stack.forward(state, in.rows(), out.rows());
  CHECK_CLOSE(out.to_host(), expected);
  CHECK_FAILS(stack.forward(state, out.rows(), out.rows()), "x is 131 x 1, but must be 131 x 13");
  CHECK_FAILS(stack.forward(state, in.rows(), in.rows()), "y is 131 x 13, but must be 131 x 1");

  state.reset();
  const auto step_in_place = [&] {
    for (int t = 0; t < 131; ++t) {
      const std::span<Scalar, 13> row(in.rows()[t], 13);
      stack.step(state, row, row.template first<1>());
    }
  };
  CHECK(count_allocations(step_in_place) == 0);
  CHECK_CLOSE(oracle::slice_columns(in.to_host(), 0, 1), expected);

  // Masked rows, in both micro-batches, are NaN in the input and exactly 0 in the output.
  oracle::Mask mask(131, true);
  for (const int t : {0, 41, 80, 130}) {
    mask[t] = false;
    x[t].assign(13, quiet_nan);
  }
  const auto mask_bytes = upload(std::vector<std::uint8_t>(mask.begin(), mask.end()));
  state.reset();
  stack.forward(state, DeviceMatrix(x).rows(), out.rows(),
                {.mask = mask_bytes.span(), .padding = Padding::grid});
  CHECK_CLOSE(out.to_host(), fixture.compute_expected(x, mask));
  CHECK(out.to_host() == oracle::zero_masked_rows(out.to_host(), mask));
}

TEST_CASE_TEMPLATE("forward, prefill and decode give the oracle's logits", C, UntiedModel,
                   TiedModel) {
  const LayerFixture<C> fixture;
  SmallModel<C> model{fixture.weights()};
  const std::vector<Token> text = make_random_tokens(131, C::vocab);
  const Matrix expected = fixture.compute_expected_logits(text);
  const auto tokens = upload(text);

  State<C, TestBackend> state;
  DeviceMatrix<float> logits(131, C::vocab);
  model.forward(state, tokens.span(), logits.rows());
  CHECK_CLOSE(logits.to_host(), expected);

  state.reset();
  DeviceMatrix<float> last(21, C::vocab);
  model.prefill(state, tokens.span().first(111), last.rows().slice(0, 1));
  for (int i = 1; i <= 20; ++i) {
    model.decode(state, tokens.span().subspan(110 + i, 1), last.rows().slice(i, 1));
  }
  CHECK_CLOSE(last.to_host(), slice(expected, 110, 131));
}

TEST_CASE("forward_in_parts gives every token's logits through a small buffer") {
  const LayerFixture<UntiedModel> fixture;
  SmallModel<UntiedModel> model{fixture.weights()};
  const std::vector<Token> text = make_random_tokens(131, UntiedModel::vocab);
  const auto tokens = upload(text);
  State<UntiedModel, TestBackend> state;
  DeviceMatrix<float> buffer(37, UntiedModel::vocab);
  DeviceMatrix<float> all_logits(131, UntiedModel::vocab);
  const auto copy_part = [&](Index first, Rows<float> part) {
    TestBackend::Memory::copy(all_logits.rows()[first], part.data,
                              part.rows * part.cols * sizeof(float));
  };
  model.forward_in_parts(state, tokens.span(), buffer.rows(), copy_part);
  CHECK_CLOSE(all_logits.to_host(), fixture.compute_expected_logits(text));
  CHECK_FAILS(model.forward_in_parts(state, tokens.span(), buffer.rows().slice(0, 0), copy_part),
              "logits");
}

TEST_CASE("prompts of any lengths prefill together, and then decode together") {
  const LayerFixture<UntiedModel> fixture;
  SmallModel<UntiedModel> model{fixture.weights()};
  for (const int sequence_count : {3, 8, 11, 35}) {
    CAPTURE(sequence_count);
    constexpr int step_count = 5;
    std::vector<Token> packed;
    std::vector<int> offsets{0};
    std::vector<std::vector<Token>> next(step_count);
    std::vector<Matrix> expected(step_count + 1);
    for (int sequence = 0; sequence < sequence_count; ++sequence) {
      const int length = sequence == 1 ? 100 : 1 + sequence * 7 % 13;
      const std::vector<Token> text =
          make_random_tokens(length + step_count, UntiedModel::vocab, sequence);
      const Matrix logits = fixture.compute_expected_logits(text);
      packed.insert(packed.end(), text.begin(), text.begin() + length);
      offsets.push_back(offsets.back() + length);
      for (int i = 0; i < step_count; ++i) next[i].push_back(text[length + i]);
      for (int i = 0; i <= step_count; ++i) expected[i].push_back(logits[length + i - 1]);
    }
    States<UntiedModel, TestBackend> states(sequence_count);
    DeviceMatrix<float> logits(sequence_count, UntiedModel::vocab);
    model.prefill(states, upload(packed).span(), logits.rows(), {.offsets = offsets});
    CHECK_CLOSE(logits.to_host(), expected[0]);
    for (int i = 0; i < step_count; ++i) {
      model.decode(states, upload(next[i]).span(), logits.rows());
      CHECK_CLOSE(logits.to_host(), expected[i + 1]);
    }
  }
}

TEST_CASE("prefill gives the logits of each padded row's last unmasked token") {
  const LayerFixture<UntiedModel> fixture;
  SmallModel<UntiedModel> model{fixture.weights()};
  const std::vector<Token> tokens{-1, -1, 5, 6, 7, 8, 9, -1, -1, -1, -1, -1};
  const auto mask = upload<std::uint8_t>({0, 0, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0});
  States<UntiedModel, TestBackend> states(3);
  DeviceMatrix<float> logits(3, UntiedModel::vocab);
  model.prefill(states, upload(tokens).span(), logits.rows(), {.mask = mask.span()});
  const Matrix expected{fixture.compute_expected_logits({5, 6}).back(),
                        fixture.compute_expected_logits({7, 8, 9}).back(),
                        oracle::Vector(UntiedModel::vocab)};
  CHECK_CLOSE(logits.to_host(), expected);
}

TEST_CASE("a model's calls never allocate") {
  const LayerFixture<UntiedModel> fixture;
  SmallModel<UntiedModel> model{fixture.weights()};
  State<UntiedModel, TestBackend> state;
  States<UntiedModel, TestBackend> states(2);
  const auto text = upload(make_random_tokens(500, UntiedModel::vocab));
  const std::span<const Token> tokens = text.span();
  DeviceMatrix<float> logit_matrix(500, UntiedModel::vocab);
  const Rows<float> logits = logit_matrix.rows();
  CHECK(count_allocations([&] { model.decode(state, tokens.first(1), logits.slice(0, 1)); }) == 0);
  CHECK(count_allocations([&] { model.decode(states, tokens.first(2), logits.slice(0, 2)); }) == 0);
  CHECK(count_allocations([&] { model.prefill(states, tokens, logits.slice(0, 2)); }) == 0);
  CHECK(count_allocations([&] { model.forward(states, tokens, logits); }) == 0);
}

TEST_CASE("score gives each token's loss, and their mean") {
  const LayerFixture<UntiedModel> fixture;
  SmallModel<UntiedModel> model{fixture.weights()};
  for (const int length : {2, 80, 81, 200}) {
    const std::vector<Token> text = make_random_tokens(length, UntiedModel::vocab);
    const Matrix logits = fixture.compute_expected_logits(text);
    oracle::Vector expected;
    double total = 0;
    for (int t = 0; t + 1 < length; ++t) {
      total += expected.emplace_back(-std::log(oracle::softmax(logits[t])[text[t + 1]]));
    }
    State<UntiedModel, TestBackend> state;
    oracle::Vector losses;
    const double mean = score(model, state, text, [&](std::span<const float> window) {
      losses.insert(losses.end(), window.begin(), window.end());
    });
    CHECK_CLOSE({losses}, {expected});
    CHECK_CLOSE({{mean}}, {{total / (length - 1)}});
  }
}

TEST_CASE("continuations get the oracle's likelihoods, whether or not they share a context") {
  const LayerFixture<UntiedModel> fixture;
  SmallModel<UntiedModel> model{fixture.weights()};
  // The last context has more continuations than one batch holds.
  std::vector<Continuation> items;
  oracle::Vector expected;
  for (int i = 0; i < 270; ++i) {
    const int group = std::min(i / 3, 3);
    std::vector<Token> text =
        make_random_tokens(group == 1 ? 90 : 1 + group, UntiedModel::vocab, group);
    items.push_back({text, make_random_tokens(1 + i % 3, UntiedModel::vocab, i)});
    text.insert(text.end(), items.back().tokens.begin(), items.back().tokens.end());
    const Matrix logits = fixture.compute_expected_logits(text);
    expected.push_back(0);
    for (std::size_t t = items.back().context.size(); t < text.size(); ++t) {
      expected.back() += std::log(oracle::softmax(logits[t - 1])[text[t]]);
    }
  }
  oracle::Vector actual;
  for (const Likelihood& likelihood : score_continuations(model, items)) {
    actual.push_back(likelihood.log_probability);
  }
  CHECK_CLOSE({actual}, {expected});

  items[1].tokens.clear();
  CHECK_FAILS(score_continuations(model, items),
              "item 1 must have at least 1 token in both context and tokens");
}

TEST_CASE("without_branch zeroes the output of a branch in every block") {
  const LayerFixture<UntiedModel> fixture;
  auto tensors = fixture.tensors();
  for (const char* block : {"model.layers.0", "model.layers.1"}) {
    std::ranges::fill(tensors.at(std::string(block) + ".attn.branches.1.o_proj.weight"), 0);
  }
  const auto weights = without_branch(fixture.weights(), 1);
  SmallModel<UntiedModel> model{weights};
  State<UntiedModel, TestBackend> state;
  const std::vector<Token> text = make_random_tokens(20, UntiedModel::vocab);
  DeviceMatrix<float> logits(20, UntiedModel::vocab);
  model.forward(state, upload(text).span(), logits.rows());
  CHECK_CLOSE(logits.to_host(),
              oracle::compute_logits(make_oracle_options(UntiedModel::layer), {&tensors}, text));
  CHECK_FAILS(static_cast<void>(without_branch(weights, 3)), "branch must be in [0, 3), got 3");
}

TEST_CASE("out-of-range tokens and empty inputs are rejected") {
  const LayerFixture<UntiedModel> fixture;
  SmallModel<UntiedModel> model{fixture.weights()};
  State<UntiedModel, TestBackend> state;
  const std::vector<Token> invalid{1, 72};
  CHECK_FAILS(generate(model, state, {}), "the prompt is empty");
  CHECK_FAILS(generate(model, state, invalid),
              "token 72 at position 1 is outside the vocabulary of 72");
  CHECK_FAILS(score(model, state, invalid), "token 72 at position 1");
  CHECK_FAILS(score(model, state, std::span(invalid).first(1)),
              "tokens must have at least 2 entries, got 1");
}

TEST_CASE(
    "an out-of-range token is an error on the CPU, and gives only its sequence NaN on a GPU") {
  const LayerFixture<UntiedModel> fixture;
  SmallModel<UntiedModel> model{fixture.weights()};
  States<UntiedModel, TestBackend> states(2);
  const auto run = [&](Token second) {
    DeviceMatrix<float> logits(4, UntiedModel::vocab);
    model.forward(states, upload<Token>({1, second, 3, 4}).span(), logits.rows());
    return logits.to_host();
  };
  const Matrix expected = run(2);
  for (const Token invalid : {-1, UntiedModel::vocab}) {
    states.reset();
    if (is_cpu) {
      CHECK_FAILS(run(invalid), "at position 1 is outside the vocabulary");
      CHECK(run(2) == expected);
    } else {
      const Matrix logits = run(invalid);
      CHECK(std::isnan(logits[1][0]));
      CHECK(slice(logits, 2, 4) == slice(expected, 2, 4));
    }
  }
}

TEST_CASE("the 340M preset has the paper's parameter count") {
  std::size_t parameter_count = 0;
  for (const TensorInfo& tensor : Weights<presets::MsGla340M, TestBackend>::tensors()) {
    parameter_count += tensor.size();
  }
  CHECK(parameter_count == 375'348'296);
  CHECK(presets::MsGla1B::layer.key_dim == 256);
  CHECK(presets::MsGla1B::model.mlp_width == 5632);
}

TEST_CASE("the presets split four heads as the paper does") {
  const auto get_head_counts = [](detail::LayerSpec spec) {
    return std::vector(spec.head_counts.begin(), spec.head_counts.end());
  };
  CHECK(get_head_counts(presets::Gla340M::layer) == std::vector{4});
  CHECK(get_head_counts(presets::MsGla340M::layer) == std::vector{2, 1, 1});
  CHECK(get_head_counts(presets::MsGla340M_12::layer) == std::vector{2, 2});
  CHECK(get_head_counts(presets::MsGla340M_14::layer) == std::vector{2, 2});
  CHECK(get_head_counts(presets::MsGla340M_24::layer) == std::vector{2, 2});
  CHECK(get_head_counts(presets::MsGla340M_1248::layer) == std::vector{1, 1, 1, 1});
}

}  // namespace
}  // namespace msgla::test
