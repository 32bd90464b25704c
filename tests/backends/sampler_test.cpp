// The sampler's distribution and its argument checks.
#include <array>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "support/backend.hpp"

namespace msgla::test {
namespace {

using Distribution = std::array<double, 4>;

/// Four tokens, spread over the vocabulary, have the probabilities 0.1, 0.4, 0.2 and 0.3.
template <int VocabSize>
void check_frequencies(const Sampling& options, const Distribution& weights) {
  constexpr int row_count = 50;
  constexpr int call_count = 80;
  constexpr std::array<Token, 4> likely_tokens{0, VocabSize / 3, VocabSize / 3 + 1, VocabSize - 1};
  constexpr Distribution probabilities{0.1, 0.4, 0.2, 0.3};
  oracle::Vector row(VocabSize, -200);
  for (int i = 0; i < 4; ++i) row[likely_tokens[i]] = 50 + std::log(probabilities[i]);
  DeviceMatrix<float> logits(Matrix(row_count, row));

  TestBackend backend;
  Sampler<VocabSize, TestBackend> sample(options, row_count);
  BufferOn<TestBackend, Token> tokens(row_count);
  std::map<Token, int> counts;
  for (int call = 0; call < call_count; ++call) {
    sample(backend, logits.rows(), tokens.span());
    for (const Token token : download(tokens)) ++counts[token];
  }
  const double total = weights[0] + weights[1] + weights[2] + weights[3];
  for (int i = 0; i < 4; ++i) {
    const double probability = weights[i] / total;
    const double standard_deviation =
        std::sqrt(row_count * call_count * probability * (1 - probability));
    CHECK(std::abs(counts[likely_tokens[i]] - row_count * call_count * probability) <=
          4 * standard_deviation);
  }
  CHECK(counts.size() == 4);
}

template <int VocabSize>
void check_options() {
  CAPTURE(VocabSize);
  check_frequencies<VocabSize>({}, {1, 4, 2, 3});
  check_frequencies<VocabSize>({.temperature = 0}, {0, 1, 0, 0});
  check_frequencies<VocabSize>({.temperature = 0.5F}, {1, 16, 4, 9});
  check_frequencies<VocabSize>({.vocab_size = VocabSize - 1}, {1, 4, 2, 0});
  check_frequencies<VocabSize>({.top_k = 2}, {0, 4, 0, 3});
  check_frequencies<VocabSize>({.top_k = VocabSize + 1}, {1, 4, 2, 3});
  check_frequencies<VocabSize>({.top_p = 0.8F}, {0, 4, 2, 3});
  check_frequencies<VocabSize>({.top_k = 3, .top_p = 0.75F}, {0, 4, 0, 3});
}

TEST_CASE("token frequencies match their probabilities") {
  check_options<7>();
  check_options<1000>();
  check_options<17000>();
}

TEST_CASE("logits that are not finite give no token, and -infinity only masks its token") {
  TestBackend backend;
  BufferOn<TestBackend, Token> token(1);
  for (const float temperature : {0.0F, 1.0F}) {
    Sampler<7, TestBackend> sample({.temperature = temperature});
    const auto sample_token = [&](double others, double fourth) {
      oracle::Vector row(7, others);
      row[3] = fourth;
      sample(backend, DeviceMatrix<float>(Matrix{row}).rows(), token.span());
      return download(token)[0];
    };
    CHECK(sample_token(-INFINITY, 0) == 3);
    for (const auto& [others, fourth] :
         {std::pair{0.0F, NAN}, {0, INFINITY}, {-INFINITY, -INFINITY}}) {
      if (is_cpu) {
        CHECK_FAILS(sample_token(others, fourth), "the logits of row 0 are not finite");
      } else {
        CHECK(sample_token(others, fourth) == -1);
      }
    }
  }
}

TEST_CASE("invalid sampling options are rejected") {
  using Small = Sampler<8, TestBackend>;
  CHECK_FAILS(Small({.temperature = -1}), "temperature");
  CHECK_FAILS(Small({.temperature = NAN}), "temperature");
  CHECK_FAILS(Small({.top_k = -1}), "top_k");
  CHECK_FAILS(Small({.top_p = 0}), "top_p");
}

}  // namespace
}  // namespace msgla::test
