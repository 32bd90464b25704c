// The CudaFp8 backend: its GEMMs against their own operands, and its models against the oracle.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <string>
#include <vector>

#include "support/gradients.hpp"
#include "support/padding.hpp"

namespace msgla::test {
namespace {

using detail::gpu::E4m3;
using detail::gpu::Fp8Matrix;
using detail::gpu::Fp8Rows;

/// Bounds the RMS relative error of rounding to e4m3: uniform within half a unit of 2^-3.
constexpr double rounding_error = 1 / (16 * std::numbers::sqrt3);

/// The largest relative error of any row, so that one wrong row is not averaged away.
double compute_max_row_error(const Matrix& actual, const Matrix& expected) {
  REQUIRE(actual.size() == expected.size());
  double max_error = 0;
  for (std::size_t row = 0; row < actual.size(); ++row) {
    const double error = relative_error({actual[row]}, {expected[row]});
    if (std::isnan(error)) return error;
    max_error = std::max(max_error, error);
  }
  return max_error;
}

template <class T>
std::vector<T> download(Rows<const T> rows) {
  std::vector<T> values(rows.rows * rows.cols);
  DeviceMemory::copy(values.data(), rows.data, values.size() * sizeof(T));
  return values;
}

Matrix dequantize(const Fp8Rows& rows) {
  const auto values = download<E4m3>(rows.values);
  const auto scales = download<float>(rows.scales);
  Matrix matrix = oracle::zeros(rows.values.rows, rows.values.cols);
  for (Index row = 0; row < rows.values.rows; ++row) {
    for (Index k = 0; k < rows.values.cols; ++k) {
      matrix[row][k] = static_cast<float>(values[row * rows.values.cols + k]) *
                       scales[k / detail::gpu::fp8_block_size * rows.scales.cols + row];
    }
  }
  return matrix;
}

/// Random weights on the device, and their values after rounding to e4m3.
struct RandomWeights {
  BufferOn<CudaFp8> buffer;
  Fp8Matrix matrix;
  oracle::Vector rounded;

  RandomWeights(int row_count, int column_count) {
    const Matrix exact = Random(row_count).normal_matrix(row_count, column_count);
    const oracle::Vector flat = oracle::flatten(exact);
    const std::vector<float> values(flat.begin(), flat.end());
    std::vector<Scalar> packed(Fp8Matrix::get_element_count(row_count, column_count));
    Fp8Matrix::pack({values.data(), row_count, column_count}, packed.data());
    const auto host = Fp8Matrix::locate_blocks(packed.data(), row_count, column_count);
    for (std::size_t i = 0; i < values.size(); ++i) {
      rounded.push_back(static_cast<float>(host.values.data[i]) * host.scales[0][0]);
    }
    CHECK(relative_error({rounded}, {flat}) <= rounding_error);
    buffer = upload(packed);
    matrix = {buffer.data(), row_count, column_count};
  }
};

// 4,301 rows give some CTAs two tiles.
TEST_CASE("each fp8 step adds only the rounding of its output, at any magnitude of a row") {
  constexpr int hidden = 256;
  constexpr int mlp_width = 640;
  const RandomWeights gate_up(2 * mlp_width, hidden);
  const RandomWeights down(hidden, mlp_width);
  CudaFp8 backend;
  for (const int row_count : {257, 4301}) {
    CAPTURE(row_count);
    Matrix x = Random().normal_matrix(row_count, hidden);
    for (int row = 0; row < row_count; ++row) {
      for (double& value : x[row]) value = std::ldexp(value, -(row % 23));
    }
    x[100].assign(hidden, 0);
    DeviceMatrix input(x);
    DeviceMatrix z_memory(row_count, hidden);
    DeviceMatrix gated_memory(row_count, mlp_width);
    const Fp8Rows z(z_memory.rows().data, row_count, hidden);
    const Fp8Rows gated(gated_memory.rows().data, row_count, mlp_width);
    DeviceMatrix<float> y(row_count + 3, hidden);
    backend.run(CudaFp8::QuantizeRows<hidden>{input.rows(), z});
    backend.gemm_fp8(z, gate_up.matrix.get_blocks(), gated,
                     detail::SwigluEpilogue<Scalar, mlp_width>{});
    backend.gemm_fp8(gated, down.matrix.get_blocks(), y.rows().slice(0, row_count));

    // A row's error is below the worst case of one value: half a unit.
    CHECK(compute_max_row_error(dequantize(z), x) <= 1.0 / 16);
    Matrix expected = oracle::linear(dequantize(z), gate_up.rounded);
    for (oracle::Vector& row : expected) {
      for (int i = 0; i < mlp_width; ++i) row[i] = oracle::silu(row[i]) * row[mlp_width + i];
      row.resize(mlp_width);
    }
    CHECK(compute_max_row_error(dequantize(gated), expected) <= 1.0 / 16);
    CHECK(relative_error(dequantize(gated), expected) <= rounding_error);
    CHECK(compute_max_row_error(oracle::slice(y.to_host(), 0, row_count),
                                oracle::linear(dequantize(gated), down.rounded)) <= 1e-3);
  }
}

TEST_CASE("input projections scale each row separately, and keep the gate's latent in bf16") {
  constexpr int hidden = 384;
  constexpr int fp8_count = 272;
  constexpr int width = fp8_count + gate_rank;
  const RandomWeights weights(width, hidden);
  const auto gate_down = download(Rows<const Scalar>{
      weights.matrix.data + Index{fp8_count} * hidden, width - fp8_count, hidden});
  const oracle::Vector latent_weights(gate_down.begin(), gate_down.end());
  Matrix x = Random().normal_matrix(301, hidden);
  for (int row = 0; row < 301; ++row) {
    for (double& value : x[row]) value = std::ldexp(value, -(row % 23));
  }
  DeviceMatrix input(x);
  DeviceMatrix scratch(301, hidden);
  DeviceMatrix y(301, width);
  const auto make_gemm = [&](int first_row, int row_count) {
    return detail::GemmArgs<Fp8Matrix, Scalar>{
        input.rows().slice(first_row, row_count),
        weights.matrix,
        y.rows().slice(first_row, row_count),
        {},
        reinterpret_cast<std::byte*>(scratch.rows()[first_row])};
  };
  CudaFp8{}.project_fp8<hidden, 3>({{make_gemm(0, 290), make_gemm(290, 0), make_gemm(290, 11)}});

  Matrix projected = y.to_host();
  Matrix expected = oracle::linear(x, weights.rounded);
  Matrix latent;
  for (int row = 0; row < 301; ++row) {
    latent.emplace_back(projected[row].begin() + fp8_count, projected[row].end());
    projected[row].resize(fp8_count);
    expected[row].resize(fp8_count);
  }
  CHECK(compute_max_row_error(projected, expected) <= rounding_error);
  CHECK(compute_max_row_error(latent, oracle::linear(input.to_host(), latent_weights)) <= 0x1p-8);
}

TEST_CASE("a matrix is quantized as rows and as columns, which end in zeros") {
  constexpr int row_count = 203;
  const Matrix x = Random().normal_matrix(row_count, 384);
  DeviceMatrix input(x);
  DeviceMatrix rows_memory(row_count, 384);
  DeviceMatrix columns_memory(384, 256);
  const Fp8Rows rows(rows_memory.rows().data, row_count, 384);
  const Fp8Rows columns(columns_memory.rows().data, 384, 256);
  Training<CudaFp8>{}.quantize(input.rows(), {rows, columns});
  Matrix transposed = oracle::zeros(384, 256);
  for (int row = 0; row < row_count; ++row) {
    for (int column = 0; column < 384; ++column) transposed[column][row] = x[row][column];
  }
  CHECK(compute_max_row_error(dequantize(rows), x) <= 1.0 / 16);
  CHECK(compute_max_row_error(dequantize(columns), transposed) <= 1.0 / 16);
}

using Fp8Layer = Config<Hidden<128>>;
using Fp8Stack = ModelConfig<Fp8Layer, Blocks<1>, Mlp<384>>;
using Fp8Model = ModelConfig<Fp8Layer, Blocks<1>, Mlp<384>, Vocab<260>>;

// The independent errors of the operands on a path add in squares: 6 in the MLP, and 2 in the head.
constexpr double stack_tolerance = std::numbers::sqrt2 * std::numbers::sqrt3 * rounding_error;
constexpr double model_tolerance = 2 * std::numbers::sqrt2 * rounding_error;

TEST_CASE("an fp8 stack matches the oracle, never reads padding, and is deterministic") {
  const LayerFixture<Fp8Stack> fixture;
  Stack<Fp8Stack, CudaFp8, Chunkwise<>, 301> stack{fixture.weights()};
  oracle::Mask mask(700, true);
  for (int t = 3; t < 700; t += 5) mask[t] = false;
  const Matrix x = fill_padding_with_nan(Random().normal_matrix(700, 128), mask);
  const auto mask_bytes = upload_mask(mask);
  const auto run = [&] {
    State<Fp8Stack, CudaFp8> state;
    return run_forward(stack, state, x, {.mask = mask_bytes.span()});
  };
  const Matrix y = run();
  CHECK(compute_max_row_error(y, compute_padded_expected(fixture, x, mask, Padding::skip)) <=
        stack_tolerance);
  CHECK((run() == y));
}

/// `stride` is that of the logits.
Matrix compute_logits(WeightsView<Fp8Model, CudaFp8> weights, const std::vector<Token>& text,
                      int stride = Fp8Model::vocab) {
  State<Fp8Model, CudaFp8> state;
  const auto tokens = upload(text);
  DeviceMatrix<float> logits(std::ssize(text), stride);
  LanguageModel<Fp8Model, CudaFp8> model{weights};
  model.forward(state, tokens.span(), logits.rows().columns(0, Fp8Model::vocab));
  Matrix rows = logits.to_host();
  for (oracle::Vector& row : rows) row.resize(Fp8Model::vocab);
  return rows;
}

// The projections add 8 operands. Where q . k nearly cancels, a head's norm amplifies their errors,
// so this bound is on all rows together.
TEST_CASE("an fp8 model's logits match the oracle, and a small batch has the accuracy of bf16") {
  const LayerFixture<Fp8Model> fixture;
  const std::vector<Token> text = make_random_tokens(303, Fp8Model::vocab);
  const Matrix expected = fixture.compute_expected_logits(text);
  CHECK(relative_error(compute_logits(fixture.weights(), text), expected) <= 4 * rounding_error);
  for (const int token_count : {256, 1}) {
    CHECK_CLOSE(compute_logits(fixture.weights(), {text.begin(), text.begin() + token_count}),
                oracle::slice(expected, 0, token_count));
  }
}

TEST_CASE("through the fp8 MLP and head alone, each row of logits matches the oracle") {
  TensorMap tensors = LayerFixture<Fp8Model>().tensors();
  for (auto& [name, values] : tensors) {
    if (name.ends_with("o_proj.weight")) std::ranges::fill(values, 0);
  }
  for (double& value : tensors.at("model.embeddings.weight")) value *= std::sqrt(128);  // unit RMS
  const auto parameters = make_parameters<Fp8Model>(tensors);
  const std::vector<Token> text = make_random_tokens(303, Fp8Model::vocab);
  const Matrix expected =
      oracle::compute_logits(make_oracle_options(Fp8Model::layer), {&tensors}, text);
  for (const int stride : {Fp8Model::vocab, Fp8Model::vocab + 8}) {
    const Matrix logits = compute_logits(parameters.weights(), text, stride);
    CHECK(compute_max_row_error(logits, expected) <= model_tolerance);
    CHECK(relative_error(logits, expected) > tolerance);  // so fp8 did run
  }
}

TEST_CASE("an fp8 model's training loss is that of its logits") {
  const LayerFixture<Fp8Model> fixture;
  auto parameters = make_parameters<Fp8Model>(fixture.tensors());
  const std::vector<Token> text = make_random_tokens(303, Fp8Model::vocab);
  const Matrix logits = fixture.compute_expected_logits(text);
  std::vector<Token> targets;  // the likeliest, so that wrong logits raise the loss
  double expected = 0;
  for (const oracle::Vector& row : logits) {
    const auto best = std::ranges::max_element(row);
    targets.push_back(static_cast<Token>(best - row.begin()));
    double exp_sum = 0;
    for (const double logit : row) exp_sum += std::exp(logit - *best);
    expected += std::log(exp_sum);
  }
  TrainableModel<Fp8Model, CudaFp8> model(parameters, {1, 303});
  model.accumulate(text, targets, 1);
  CHECK(std::abs(model.take_loss() - expected) <= rounding_error * expected);
}

TEST_CASE("parameters pack the same bytes on the device as weights do on the host") {
  const LayerFixture<Fp8Model> fixture;
  const auto parameters = make_parameters<Fp8Model>(fixture.tensors());
  const auto download_bytes = [](WeightsView<Fp8Model, CudaFp8> view) {
    return download(Rows<const std::byte>{view.data, 1, WeightsView<Fp8Model, CudaFp8>::bytes});
  };
  CHECK((download_bytes(parameters.weights()) == download_bytes(fixture.weights())));
}

/// The output, the input's gradient and the MLP's gradients, after two passes over a padded batch.
template <class B>
TensorMap run_training_passes(const TensorMap& tensors, int token_count, Activations activations) {
  Parameters<Fp8Stack, B> parameters([&](const TensorInfo& tensor, std::span<float> values) {
    std::ranges::copy(tensors.at(tensor.name), values.begin());
  });
  TrainableStack<Fp8Stack, B> stack(parameters, {1, token_count}, {}, activations);
  oracle::Mask mask(token_count, true);
  for (int t = 3; t < token_count; t += 5) mask[t] = false;
  const auto mask_bytes = upload_mask(mask);
  DeviceMatrix x(fill_padding_with_nan(Random(1).normal_matrix(token_count, 128), mask));
  DeviceMatrix dy(fill_padding_with_nan(Random(2).normal_matrix(token_count, 128), mask));
  DeviceMatrix y(token_count, 128);
  DeviceMatrix dx(token_count, 128);
  for (int pass = 0; pass < 2; ++pass) {
    stack.forward(x.rows(), y.rows(), {.mask = mask_bytes.span()});
    stack.backward(dy.rows(), dx.rows());
  }
  TensorMap results{{"y", oracle::flatten(y.to_host())}, {"dx", oracle::flatten(dx.to_host())}};
  parameters.gradients().for_each([&](const TensorInfo& tensor, std::span<const float> values) {
    if (tensor.name.find("mlp") == std::string::npos) return;
    results[tensor.name].assign(values.begin(), values.end());
  });
  return results;
}

// The longest path has 4 operands forward, and 4 backward.
TEST_CASE("fp8 gradients match bf16's at any token count, and are deterministic") {
  const LayerFixture<Fp8Stack> fixture;
  for (const int token_count : {2, 301}) {
    CAPTURE(token_count);
    const TensorMap expected =
        run_training_passes<Cuda>(fixture.tensors(), token_count, Activations::keep);
    const TensorMap actual =
        run_training_passes<CudaFp8>(fixture.tensors(), token_count, Activations::keep);
    CHECK(actual.size() == 6);
    for (const auto& result : actual) {
      CAPTURE(result.first);
      CHECK(relative_error({result.second}, {expected.at(result.first)}) <=
            std::sqrt(8) * rounding_error);
    }
    CHECK((run_training_passes<CudaFp8>(fixture.tensors(), token_count, Activations::recompute) ==
           actual));
  }
}

}  // namespace
}  // namespace msgla::test
