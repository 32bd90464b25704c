// Pretrained language models against the reference code's results.
#include <algorithm>
#include <array>
#include <concepts>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "msgla/io.hpp"
#include "support/backend.hpp"
#include "support/data.hpp"

namespace msgla::test {
namespace {

/// The largest relative increase in loss from quantization.
constexpr double max_loss_increase = [] {
  if (TestBackend::has_fp8) return 0.01;
  return std::same_as<TestBackend, BasicCpu<WeightFormat::int4>> ? 0.02 : 0.001;
}();

template <class C>
void check_model(const std::string& name) {
  CAPTURE(name);
  const auto directory = get_data_directory() / "models" / name;
  const auto expected = nlohmann::json::parse(std::ifstream(directory / "expected.json"));
  const auto weights = load<Weights<C, TestBackend>>(directory);
  const auto tokenizer = load<Tokenizer>(directory);
  LanguageModel<C, TestBackend> model{weights};
  State<C, TestBackend> state;

  std::ifstream file(get_data_directory() / "text" / "valid.txt", std::ios::binary);
  const auto tokens = tokenizer.encode(std::string(std::istreambuf_iterator(file), {}));
  CHECK(tokens.size() == expected["valid.txt"]["tokens"].get<std::size_t>());
  const double loss = expected["valid.txt"]["mean_nll"];
  const double loss_increase = score(model, state, tokens) - loss;
  MESSAGE(name, ": the loss increases by ", 100 * loss_increase / loss, "%");
  if constexpr (has_integer_weights || TestBackend::has_fp8) {
    // The reference logits are from unquantized weights.
    CHECK(std::abs(loss_increase) <= max_loss_increase * loss);
    return;
  }
  CHECK(std::abs(loss_increase) <= (is_fp32 ? 1e-4 : 0.005 * loss));

  const SafeTensors reference(directory / "expected.safetensors");
  DeviceMatrix<float> logits(1, C::vocab);
  state.reset();
  model.prefill(state, upload(tokens).span().first(2048), logits.rows());
  const Matrix last = oracle::reshape(reference.read<float>("last_logits"), C::vocab);
  CHECK_CLOSE(logits.to_host(), Matrix(1, last.back()));

  if constexpr (is_fp32) {
    const auto& greedy = expected["greedy"];
    std::vector<Token> text = tokenizer.encode(greedy["prompt"].get<std::string>());
    state.reset();
    const auto generated = generate(
        model, state, text, {.max_tokens = greedy["new_tokens"], .sampling = {.temperature = 0}});
    text.insert(text.end(), generated.begin(), generated.end());
    CHECK(text == greedy["tokens"].get<std::vector<Token>>());
  }
}

using BytesS124 = ModelConfig<Config<Hidden<128>>, Blocks<4>, Mlp<384>, Vocab<256>>;

/// bytes-s124 with the same function, but with input 5 of every 32 of each matrix 1,000 times as
/// large, and input 6 as much smaller.
struct OutlierWeights : Weights<BytesS124, TestBackend> {
  explicit OutlierWeights(TensorSource auto source)
      : Weights([&](const TensorInfo& tensor, std::span<float> values) {
          source(tensor, values);
          rescale_channels(tensor, values);
        }) {}

  static void rescale_channels(const TensorInfo& tensor, std::span<float> values) {
    const auto contains = [&](const char* part) {
      return tensor.name.find(part) != std::string::npos;
    };
    if (tensor.role == TensorRole::bias || contains("embeddings") || contains("gk_proj.1")) return;
    const auto get_factor = [](std::size_t channel) {
      return std::array{1000.0F, 1e-3F, 1.0F}[std::min<std::size_t>(channel % 32 - 5, 2)];
    };
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] *= tensor.role == TensorRole::norm ? get_factor(i) : 1 / get_factor(i);
      if (contains("up_proj")) values[i] *= get_factor(i / BytesS124::hidden);
    }
  }
};

TEST_CASE("outlier channels do not increase the loss" * doctest::test_suite("reference") *
          doctest::skip(!has_integer_weights)) {
  const auto directory = get_data_directory() / "models" / "bytes-s124";
  const auto expected = nlohmann::json::parse(std::ifstream(directory / "expected.json"));
  const auto weights = load<OutlierWeights>(directory);
  LanguageModel<BytesS124, TestBackend> model{weights};
  State<BytesS124, TestBackend> state;
  const auto tokens = load<Tokenizer>(directory).encode(
      read_text_file(get_data_directory() / "text" / "valid.txt"));
  const double increase =
      score(model, state, tokens) / expected["valid.txt"]["mean_nll"].get<double>() - 1;
  MESSAGE("with outliers, the loss increases by ", 100 * increase, "%");
  CHECK(std::abs(increase) <= max_loss_increase);
}

TEST_CASE("each pretrained model gives its reference results" * doctest::test_suite("reference")) {
  using Layer124 = Config<Hidden<128>>;
  using Layer1 = Config<Hidden<128>, Scales<1>>;
  check_model<BytesS124>("bytes-s124");
  check_model<ModelConfig<Layer1, Blocks<4>, Mlp<384>, Vocab<256>>>("bytes-gla");
  check_model<ModelConfig<Layer124, Blocks<3>, Vocab<32000>, TiedEmbeddings>>("bpe-s124");
}

}  // namespace
}  // namespace msgla::test
