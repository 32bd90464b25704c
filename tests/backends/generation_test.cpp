// generate and generate_batch: their tokens, their stop conditions, and continuation across calls.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/models.hpp"

namespace msgla::test {
namespace {

TEST_CASE("greedy generation takes the argmax at each step") {
  const LayerFixture<UntiedModel> fixture;
  SmallModel<UntiedModel> model{fixture.weights()};
  State<UntiedModel, TestBackend> state;
  std::vector<Token> text = make_random_tokens(5, UntiedModel::vocab);
  std::vector<Token> streamed;
  const auto tokens =
      generate(model, state, text, {.max_tokens = 20, .sampling = {.temperature = 0}},
               [&](Token token) { streamed.push_back(token); });
  REQUIRE(tokens.size() == 20);
  CHECK(streamed == tokens);
  text.insert(text.end(), tokens.begin(), tokens.end());
  const Matrix logits = fixture.compute_expected_logits(text);
  for (int t = 4; t < 24; ++t) {
    CHECK_CLOSE({{logits[t][text[t + 1]]}}, {{std::ranges::max(logits[t])}});
  }
}

TEST_CASE(
    "generation is deterministic for a seed, stops at EOS, and does not advance the state past "
    "it") {
  const LayerFixture<UntiedModel> fixture;
  SmallModel<UntiedModel> model{fixture.weights()};
  const std::vector<Token> prompt{1, 2, 3};
  State<UntiedModel, TestBackend> state;
  const auto run = [&](const Generation& options) {
    state.reset();
    return generate(model, state, prompt, options);
  };
  const std::vector<Token> tokens = run({.max_tokens = 30, .sampling = {.seed = 4}});
  CHECK(run({.max_tokens = 30, .sampling = {.seed = 4}}) == tokens);
  CHECK(run({.max_tokens = 30, .sampling = {.seed = 5}}) != tokens);
  CHECK(run({.max_tokens = 0}).empty());

  std::vector<Token> text(tokens.begin(), std::ranges::find(tokens, tokens[20]));
  CHECK(run({.max_tokens = 30, .sampling = {.seed = 4}, .eos = tokens[20]}) == text);
  text.insert(text.begin(), prompt.begin(), prompt.end());
  text.push_back(9);
  DeviceMatrix<float> logits(1, UntiedModel::vocab);
  model.decode(state, upload<Token>({9}).span(), logits.rows());
  CHECK_CLOSE(logits.to_host(), {fixture.compute_expected_logits(text).back()});
}

TEST_CASE("calls with no new prompt continue the text and the random sequence") {
  const LayerFixture<UntiedModel> fixture;
  SmallModel<UntiedModel> model{fixture.weights()};
  const std::vector<Token> prompt{1, 2, 3};
  State<UntiedModel, TestBackend> state;
  const std::vector<Token> expected = generate(model, state, prompt, {.max_tokens = 24});

  state.reset();
  DeviceMatrix<float> logits(1, UntiedModel::vocab);
  model.prefill(state, upload(prompt).span(), logits.rows());
  std::vector<Token> tokens;
  std::vector<std::byte> saved(State<UntiedModel, TestBackend>::saved_bytes);
  for (const int token_count : {1, 3, 0, 3, 17}) {
    for (const Token token : generate(model, state, {}, {.max_tokens = token_count})) {
      tokens.push_back(token);
    }
    state.save(saved, fixture.weights());
    state.reset();
    state.load(saved, fixture.weights());
  }
  CHECK(tokens == expected);
}

TEST_CASE("generation stops at any end-of-sequence id, and never samples a padding id") {
  const LayerFixture<UntiedModel> fixture;
  SmallModel<UntiedModel> model{fixture.weights()};
  State<UntiedModel, TestBackend> state;
  const auto generate_from_start = [&](const Generation& options) {
    state.reset();
    return generate(model, state, std::vector{1, 2, 3}, options);
  };
  const std::vector<Token> tokens = generate_from_start({});
  const EosTokens eos{UntiedModel::vocab, tokens[9]};
  CHECK(generate_from_start({.eos = eos}) ==
        std::vector(tokens.begin(), std::ranges::find(tokens, tokens[9])));

  for (const float temperature : {0.0F, 1.0F}) {
    Generation options{.sampling = {.temperature = temperature}};
    REQUIRE(std::ranges::max(generate_from_start(options)) >= 10);
    options.eos = EosTokens({}, 10);
    CHECK(std::ranges::max(generate_from_start(options)) < 10);
  }
}

TEST_CASE("one NaN weight is an error of generate and score") {
  const std::vector<Token> tokens{0, 1, 2, 3, 4, 5};
  for (const char* name : {"lm_head.weight", "0.gk_proj.1.bias", "2.k_proj.weight", "fuse.bias"}) {
    CAPTURE(name);
    const Weights<UntiedModel, TestBackend> weights(
        [&](const TensorInfo& tensor, std::span<float> values) {
          InitialValues{}(tensor, values);
          if (tensor.name.ends_with(name)) values.back() = NAN;
        });
    SmallModel<UntiedModel> model{weights};
    State<UntiedModel, TestBackend> state;
    for (const float temperature : {0.0F, 1.0F}) {
      state.reset();
      CHECK_FAILS(generate(model, state, tokens, {.sampling = {.temperature = temperature}}),
                  "the logits are not finite after 0 new tokens");
    }
    state.reset();
    CHECK_FAILS(score(model, state, tokens), "the logits are not finite at position");
  }
}

TEST_CASE("a batch gives each request its own length, sampling and end, at any pool size") {
  const LayerFixture<UntiedModel> fixture;
  SmallModel<UntiedModel> model{fixture.weights()};
  const std::vector<Token> text = make_random_tokens(100, UntiedModel::vocab);
  std::vector<Request> requests;
  for (int i = 0; i < 12; ++i) {
    const Sampling sampling{.temperature = static_cast<float>(i % 3),
                            .top_k = i % 2 * 9,
                            .seed = static_cast<std::uint64_t>(i)};
    requests.push_back({std::span(text).first(1 + i * i * 7 % 99), {i * 17 % 40, sampling}});
  }
  States<UntiedModel, TestBackend> single_state(1);
  std::vector<Completion> expected = generate_batch(model, single_state, requests);
  std::vector<Token>& ended_early = expected[2].tokens;
  requests[2].options.eos = ended_early.at(20);
  ended_early.erase(std::ranges::find(ended_early, ended_early.at(20)), ended_early.end());

  for (const int state_count : {1, 5, 20}) {
    CAPTURE(state_count);
    States<UntiedModel, TestBackend> states(state_count);
    std::vector<int> report_counts(requests.size());
    const auto completions = generate_batch(
        model, states, requests, [&](std::size_t i, const Completion&) { ++report_counts[i]; });
    CHECK(report_counts == std::vector(requests.size(), 1));
    for (std::size_t i = 0; i < requests.size(); ++i) {
      CAPTURE(i);
      const auto& [prompt, options] = requests[i];
      const std::vector<Token>& tokens = completions[i].tokens;
      if (i != 2) CHECK(std::ssize(tokens) == options.max_tokens);
      // In 16 bits, the rounding of another GEMM kernel may select another token.
      if (is_fp32 || state_count == 1) {
        CHECK(tokens == expected[i].tokens);
        CHECK(completions[i].reason == (i == 2 ? FinishReason::eos : FinishReason::max_tokens));
      }
      if (is_fp32 && state_count == 1) {
        State<UntiedModel, TestBackend> state;
        CHECK(tokens == generate(model, state, prompt, options));
      }
      if (options.sampling.temperature > 0 || tokens.empty()) continue;
      std::vector<Token> all_tokens(prompt.begin(), prompt.end());
      all_tokens.insert(all_tokens.end(), tokens.begin(), tokens.end());
      const Matrix logits = fixture.compute_expected_logits(all_tokens);
      for (std::size_t t = prompt.size(); t < all_tokens.size(); ++t) {
        CHECK_CLOSE({{logits[t - 1][all_tokens[t]]}}, {{std::ranges::max(logits[t - 1])}});
      }
    }
  }
  CHECK(generate_batch(model, single_state, {}).empty());
  requests.back().prompt = {};
  CHECK_FAILS(generate_batch(model, single_state, requests), "the prompt of request 11 is empty");
}

TEST_CASE("a request whose logits are not finite ends alone, and its state is reused") {
  const Weights<UntiedModel, TestBackend> weights(
      [](const TensorInfo& tensor, std::span<float> values) {
        InitialValues{}(tensor, values);
        if (tensor.name.ends_with("embeddings.weight")) values.back() = NAN;
      });
  SmallModel<UntiedModel> model{weights};
  const std::vector<Token> tokens{1, 2, UntiedModel::vocab - 1, 3};
  const Generation options{.max_tokens = 20, .sampling = {.vocab_size = UntiedModel::vocab - 1}};
  const Request valid{std::span(tokens).first(2), options};
  States<UntiedModel, TestBackend> states(2);
  const auto completions =
      generate_batch(model, states, std::vector<Request>{{tokens, options}, valid, valid});
  CHECK(completions[0].reason == FinishReason::not_finite);
  CHECK(completions[0].tokens.empty());
  for (const int i : {1, 2}) CHECK(completions[i].tokens.size() == 20);
}

}  // namespace
}  // namespace msgla::test
