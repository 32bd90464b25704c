// The CPU's weight formats and their GEMMs, on whichever instruction set this is built for.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "msgla/backend/cpu/gemm/gemv.hpp"
#include "msgla/threads.hpp"
#include "support/backend.hpp"

TYPE_TO_STRING_AS("f32", msgla::Cpu);
TYPE_TO_STRING_AS("bf16", msgla::CpuBf16);
TYPE_TO_STRING_AS("bf16_dot", msgla::CpuBf16Dot);
TYPE_TO_STRING_AS("int8", msgla::CpuInt8);
TYPE_TO_STRING_AS("int4", msgla::CpuInt4);

#define ALL_FORMATS Cpu, CpuBf16, CpuBf16Dot, CpuInt8, CpuInt4

namespace msgla::test {
namespace {

template <class B>
class PackedWeight {
 public:
  explicit PackedWeight(const Matrix& values)
      : row_count_(static_cast<int>(values.size())),
        column_count_(static_cast<int>(values[0].size())),
        words_(B::Matrix::get_element_count(row_count_, column_count_)) {
    B::Matrix::pack(DeviceMatrix(values).rows(), words_.data());
  }

  [[nodiscard]] Matrix unpack() const {
    Matrix result = oracle::zeros(row_count_, column_count_);
    for (int r = 0; r < row_count_; ++r) {
      for (int c = 0; c < column_count_; ++c) result[r][c] = view().at(r, c);
    }
    return result;
  }

  [[nodiscard]] Matrix divide_by_input_scales(Matrix x) const {
    if constexpr (B::Matrix::is_integer) {
      for (oracle::Vector& row : x) {
        for (int c = 0; c < column_count_; ++c) row[c] /= view().get_input_scales()[c];
      }
    }
    return x;
  }

  /// x W^T, plus `addend` if that is not empty.
  [[nodiscard]] Matrix multiply(const Matrix& x, B backend = {}, const Matrix& addend = {}) const {
    DeviceMatrix y(std::ssize(x), row_count_);
    DeviceMatrix input(x);
    DeviceMatrix residual(addend, row_count_);
    BufferOn<B, std::byte> scratch(
        B::Matrix::get_scratch_bytes(static_cast<int>(x.size()), column_count_));
    const auto gemms = detail::make_gemm_group(
        detail::GemmArgsFor<B>{input.rows(), view(), y.rows(), {}, scratch.data()});
    if (addend.empty()) {
      backend.gemm(gemms, detail::IdentityEpilogue{});
    } else {
      backend.gemm(gemms, detail::ResidualEpilogue<float>{residual.rows()});
    }
    return y.to_host();
  }

  /// The same for one row, with the shape as constants. It overwrites `addend` in place.
  template <int OutputCount, int InputCount>
  [[nodiscard]] Matrix multiply_vector(const Matrix& x, const Matrix& addend = {}) const {
    DeviceMatrix input(x);
    DeviceMatrix y(addend.empty() ? Random(3).normal_matrix(1, OutputCount) : addend);
    detail::cpu::Gemv<B::Matrix::format, OutputCount, InputCount>::run(
        words_.data(), input.rows().data, addend.empty() ? nullptr : y.rows().data, y.rows().data);
    return y.to_host();
  }

 private:
  [[nodiscard]] B::Matrix view() const { return {words_.data(), row_count_, column_count_}; }

  int row_count_;
  int column_count_;
  std::vector<std::uint32_t> words_;
};

#ifdef MSGLA_HAS_SATURATING_DOT
constexpr int max_exact_level = 63;  // beside -127, within the limit of a pair's sum
constexpr std::array max_input_errors{0.0, 0.0, 0.0085, 0.0085, 0.002};
#else
constexpr int max_exact_level = 127;
constexpr std::array max_input_errors{0.0, 0.0, 0.0065, 0.0065, 0.002};
#endif

/// The relative error from rounding Gaussian inputs.
template <class B>
constexpr double max_input_error =
    std::max(max_input_errors[static_cast<std::size_t>(B::Matrix::format)], tolerance);

/// The same for weights. With 16 uniform levels, int4 would give 0.081.
template <class B>
constexpr double max_weight_error =
    std::array{0.0, 0.002, 0.0065, 0.075, 0.002}[static_cast<std::size_t>(B::Matrix::format)];

/// Rows that every format preserves: each group is a power of two times integers, with -127.
Matrix make_exact_rows(int row_count, int column_count) {
  Random random;
  Matrix x = oracle::zeros(row_count, column_count);
  for (int r = 0; r < row_count; ++r) {
    for (int c = 0; c < column_count; ++c) {
      const int level = random.uniform_int(2 * max_exact_level + 1) - max_exact_level;
      const std::array first_levels{c + 1 < column_count ? -127 : -126,
                                    std::max(std::abs(level), 1), level};
      x[r][c] = std::ldexp(first_levels[std::min(c % 32, 2)], (r + c / 64) % 3 - 7);
    }
  }
  return x;
}

#ifdef MSGLA_TEST_INSTRUCTION_SET
TEST_CASE("the kernels are those of the instruction set that the build requested") {
  CHECK(detail::cpu::instruction_set == MSGLA_TEST_INSTRUCTION_SET);
}
#endif

TEST_CASE_TEMPLATE("a GEMM is exact for the stored weights, at any size", B, ALL_FORMATS) {
  for (const std::pair<int, int>& size :
       {std::pair{1, 1}, {16, 64}, {37, 33}, {48, 60}, {96, 130}, {200, 257}, {70, 4200}}) {
    const int output_count = size.first;
    const int input_count = size.second;
    INFO(output_count, " x ", input_count);
    const PackedWeight<B> weight(Random().normal_matrix(output_count, input_count));
    for (const int row_count : {1, 2, 5, 13, 22}) {
      CAPTURE(row_count);
      const Matrix x = weight.divide_by_input_scales(make_exact_rows(row_count, input_count));
      const Matrix expected = oracle::linear(x, oracle::flatten(weight.unpack()));
      CHECK_CLOSE(weight.multiply(x), expected);
      const Matrix addend = Random(2).normal_matrix(row_count, output_count);
      CHECK_CLOSE(weight.multiply(x, {}, addend), oracle::zip(addend, expected, std::plus{}));
    }
  }
}

template <class B, int OutputCount, int InputCount>
void check_gemv_matches_gemm() {
  INFO(OutputCount, " x ", InputCount);
  Matrix values = Random().normal_matrix(OutputCount, InputCount);
  for (oracle::Vector& row : values) row[1] /= 100;  // for an input scale
  const PackedWeight<B> weight(values);
  const Matrix x = Random(1).normal_matrix(1, InputCount);
  for (const Matrix& addend : {Matrix{}, Random(2).normal_matrix(1, OutputCount)}) {
    CHECK(weight.template multiply_vector<OutputCount, InputCount>(x, addend) ==
          weight.multiply(x, {}, addend));
  }
}

TEST_CASE_TEMPLATE("a GEMV of a constant shape has the GEMM's result", B, ALL_FORMATS) {
  check_gemv_matches_gemm<B, 12, 4>();
  check_gemv_matches_gemm<B, 83, 141>();
}

TEST_CASE_TEMPLATE("Linear takes any row count, and checks its shapes", B, ALL_FORMATS) {
  const Matrix values = Random().normal_matrix(20, 70);
  Linear<B> linear{DeviceMatrix(values).rows()};
  const Matrix x = Random(2).normal_matrix(500, 70);
  DeviceMatrix in(x);
  DeviceMatrix out(500, 20);
  linear.forward(in.rows(), out.rows());
  CHECK(out.to_host() == PackedWeight<B>(values).multiply(x));
  CHECK_FAILS(linear.forward(out.rows(), in.rows()), "x is 500 x 20, but must be 500 x 70");
  CHECK_FAILS(linear.forward(in.rows(), in.rows().columns(0, 20)), "y overlaps x");
  CHECK_FAILS(Linear<B>(in.rows().slice(0, 0)), "counts must be in [1, 1073741823], got 0");
}

TEST_CASE_TEMPLATE("the largest dot products do not saturate", B, ALL_FORMATS) {
  const PackedWeight<B> weight({oracle::Vector(128, 1), oracle::Vector(128, -1)});
  const Matrix x{oracle::Vector(128, 1), oracle::Vector(128, -1)};
  CHECK_CLOSE(weight.multiply(x), oracle::linear(x, oracle::flatten(weight.unpack())));

  // Inputs of one sign, and weights of one magnitude, give the largest sums of each length.
  Matrix positive = Random().normal_matrix(500, 128);
  for (int r = 0; r < 500; ++r) {
    for (int c = 0; c < 128; ++c) positive[r][c] = c % 32 <= r % 32 ? 1 + positive[r][c] / 8 : 0;
  }
  const Matrix y = weight.multiply(positive);
  const Matrix expected = oracle::linear(positive, oracle::flatten(weight.unpack()));
  for (int r = 0; r < 500; ++r) CHECK(relative_error(Matrix{y[r]}, Matrix{expected[r]}) < 0.01);
}

TEST_CASE_TEMPLATE("the quantization error is within each format's bound", B, ALL_FORMATS) {
  const Matrix values = Random().normal_matrix(64, 512);
  const PackedWeight<B> weight(values);
  CHECK(relative_error(weight.unpack(), values) <= max_weight_error<B>);
  const Matrix x = Random(2).normal_matrix(20, 512);
  CHECK(relative_error(weight.multiply(x), oracle::linear(x, oracle::flatten(weight.unpack()))) <=
        max_input_error<B>);
}

TEST_CASE_TEMPLATE("outlier channels do not increase the error", B, CpuInt8, CpuInt4) {
  std::array<double, 3> factors{};  // of the first channels of each stride
  int channel_stride = 32;
  SUBCASE("a few large inputs") { factors = {1, 1000, 1}; }
  SUBCASE("a few small inputs") { factors = {1, 1, 1e-3}; }
  SUBCASE("most channels") {
    factors = {1e-3, 1, 1000};
    channel_stride = 3;
  }
  for (const auto& [output_count, input_count] :
       {std::pair{1, 128}, {8, 16}, {24, 4}, {40, 32}, {40, 33}, {128, 300}}) {
    INFO(output_count, " x ", input_count);
    Matrix values = Random().normal_matrix(output_count, input_count);
    Matrix x = Random(2).normal_matrix(21, input_count);
    const Matrix expected = oracle::linear(x, oracle::flatten(values));
    for (int c = 0; c < input_count; ++c) {
      const double factor = c % channel_stride < 3 ? factors[c % channel_stride] : 1;
      for (oracle::Vector& row : x) row[c] *= factor;
      for (oracle::Vector& row : values) row[c] /= factor;
    }
    // An output may be an outlier too, as the next matrix's input.
    for (double& value : values.back()) value *= 1000;
    const PackedWeight<B> weight(values);
    Matrix y = weight.multiply(x);
    CHECK(weight.multiply({x[0]})[0] == y[0]);
    for (oracle::Vector& row : y) row.back() /= 1000;
    CHECK(relative_error(y, expected) <= 2 * std::hypot(max_weight_error<B>, max_input_error<B>));
  }
}

TEST_CASE("a few large weights do not rescale their inputs") {
  Matrix values = Random().normal_matrix(256, 128);
  values[3][5] = 1000;
  const Matrix ones{oracle::Vector(128, 1)};
  CHECK(PackedWeight<CpuInt8>(values).divide_by_input_scales(ones) == ones);
}

TEST_CASE_TEMPLATE("a row's result depends on neither other rows nor the thread count", B,
                   ALL_FORMATS) {
  const PackedWeight<B> weight(Random().normal_matrix(330, 1100));
  const Matrix x = Random(2).normal_matrix(21, 1100);
  const Matrix batched = weight.multiply(x);
  for (int r = 0; r < 21; ++r) CHECK(weight.multiply({x[r]})[0] == batched[r]);
  ThreadPool pool{3};
  CHECK(weight.multiply(x, B{pool}) == batched);
}

TEST_CASE_TEMPLATE("zeros, extremes and NaN propagate through a GEMM", B, ALL_FORMATS) {
  Matrix values = Random().normal_matrix(5, 100);
  values[0].assign(100, 0);
  values[1].assign(100, 1e-20);
  values[2][7] = 1e20;
  values[3][70] = quiet_nan;
  const PackedWeight<B> weight(values);
  Matrix x{oracle::Vector(100, 1), oracle::Vector(100, 0), oracle::Vector(100, 1)};
  x.push_back(x[0]);
  x[2][99] = quiet_nan;
  x[3][0] = std::numeric_limits<double>::infinity();
  const Matrix y = weight.multiply(x);
  CHECK(y[0][0] == 0);
  CHECK(y[0][1] / 1e-18 == doctest::Approx(1).epsilon(0.01));
  CHECK(y[0][2] / 1e20 == doctest::Approx(1).epsilon(0.01));
  CHECK(std::isnan(y[0][3]));
  CHECK(y[1][4] == 0);
  CHECK(std::isnan(y[2][4]));
  CHECK(!std::isfinite(y[3][4]));
}

}  // namespace
}  // namespace msgla::test
