// The CPU backend as a consumer compiles it with -ffast-math. A comparison with NaN may then be
// true, so every check tests finiteness by `is_finite`.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "msgla/train.hpp"
#include "support/layer_fixture.hpp"

namespace msgla::test {
namespace {

using SmallLayer = Config<Hidden<16>, Scales<1, 2>, Heads<1, 1>>;
using SmallModel = ModelConfig<SmallLayer, Blocks<1>, Mlp<16>, Vocab<16>>;

constexpr std::uint32_t nan_bits = 0x7FC00000;
constexpr std::uint32_t infinity_bits = 0x7F800000;

/// The volatile hides the value from the optimizer.
void write_bits(float& value, std::uint32_t bits) {
  const volatile std::uint32_t opaque_bits = bits;
  const std::uint32_t copy = opaque_bits;
  std::memcpy(&value, &copy, sizeof value);
}

bool are_all_finite(const Matrix& values) {
  return std::ranges::all_of(oracle::flatten(values), is_finite<double>);
}

TEST_CASE("large inputs give the oracle's outputs") {
  const LayerFixture<SmallLayer> fixture;
  Layer<SmallLayer> layer{fixture.weights()};
  for (const double amplitude : {1.0, 300.0, 32768.0}) {
    CAPTURE(amplitude);
    const Matrix x = oracle::map(Random().normal_matrix(39, 16),
                                 [&](double value) { return round_to_scalar(amplitude * value); });
    State<SmallLayer> state;
    const Matrix y = run_forward(layer, state, x);
    REQUIRE(are_all_finite(y));
    CHECK_CLOSE(y, fixture.compute_expected(x));
  }
}

TEST_CASE("one NaN in any tensor is an error of generate and score") {
  const std::vector<Token> tokens{0, 1, 2, 3, 4, 5};
  for (const TensorInfo& corrupt : Weights<SmallModel>::tensors()) {
    CAPTURE(corrupt.name);
    const Weights<SmallModel> weights([&](const TensorInfo& tensor, std::span<float> values) {
      InitialValues{}(tensor, values);
      if (tensor.name == corrupt.name) write_bits(values[0], nan_bits);
    });
    LanguageModel<SmallModel> model{weights};
    State<SmallModel> state;
    CHECK_FAILS(generate(model, state, tokens), "not finite");
    state.reset();
    CHECK_FAILS(score(model, state, tokens), "not finite");
  }
}

TEST_CASE("AdamW skips a gradient that is not finite, and applies one that is zero") {
  Parameters<SmallLayer> parameters{InitialValues{}};
  AdamW optimizer(parameters, Recipe{});
  for (const std::uint32_t bits : {nan_bits, infinity_bits, 0U}) {
    CAPTURE(bits);
    parameters.gradients() =
        Tensors<SmallLayer>([&](const TensorInfo& /*tensor*/, std::span<float> values) {
          write_bits(values[0], bits);
        });
    CHECK(optimizer.step().skipped == (bits != 0));
    parameters.values().for_each([](const TensorInfo& /*tensor*/, std::span<const float> values) {
      CHECK(std::ranges::all_of(values, is_finite<float>));
    });
  }
}

TEST_CASE("options that are NaN are rejected") {
  Sampling sampling;
  write_bits(sampling.top_p, nan_bits);
  CHECK_FAILS(Sampler<16>{sampling}, "top_p must be in (0, 1], got nan");
  sampling = {};
  write_bits(sampling.temperature, infinity_bits);
  CHECK_FAILS(Sampler<16>{sampling}, "temperature must be 0, or positive and finite, got inf");
}

TEST_CASE_TEMPLATE("quantization preserves a NaN weight", B, CpuBf16, CpuInt8, CpuInt4) {
  std::vector<float> values(64, 1.0F);
  write_bits(values[3], nan_bits);
  std::vector<typename B::Matrix::Element> packed(B::Matrix::get_element_count(2, 32));
  B::Matrix::pack({values.data(), 2, 32}, packed.data());
  const typename B::Matrix matrix{packed.data(), 2, 32};
  CHECK(!is_finite(matrix.at(0, 3)));
  CHECK(is_finite(matrix.at(1, 3)));
}

}  // namespace
}  // namespace msgla::test
