// The backend that a test program is built for, and matrix transfers to and from it.
#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <concepts>
#include <cstddef>
#include <limits>
#include <random>
#include <vector>

#include "oracle/matrix.hpp"

#ifdef __CUDACC__
#include "msgla/cuda.cuh"
#else
#include "msgla/msgla.hpp"
#endif

#define BOTH_ALGORITHMS msgla::Recurrent, msgla::Chunkwise<>
#define CHECK_CLOSE(actual, expected) \
  CHECK(msgla::test::relative_error(actual, expected) <= msgla::test::tolerance)
#define CHECK_FAILS(action, fragment) \
  CHECK_THROWS_WITH_AS(action, doctest::Contains(fragment), msgla::Error)

TYPE_TO_STRING(msgla::Recurrent);
TYPE_TO_STRING(msgla::Chunkwise<>);
TYPE_TO_STRING(msgla::Chunkwise<16>);

namespace msgla::test {

using TestBackend = MSGLA_TEST_BACKEND;
using Scalar = TestBackend::Scalar;
using oracle::Matrix;

/// The CPU's integer formats quantize GEMM inputs in groups of this size; 0 for other backends.
template <Backend B>
constexpr std::size_t get_quantization_group_size() {
  if constexpr (B::Matrix::get_scratch_bytes(1, 1) > 0) {
    return B::Matrix::Format::inputs_per_element;
  } else {
    return 0;
  }
}

inline constexpr bool is_cpu = std::same_as<TestBackend::Memory, HostMemory>;
inline constexpr bool has_integer_weights = get_quantization_group_size<TestBackend>() > 0;
inline constexpr bool is_fp32 = std::same_as<Scalar, float> && !has_integer_weights;
inline constexpr double tolerance = is_fp32 ? 2e-5 : 2e-2;
inline constexpr double quiet_nan = std::numeric_limits<double>::quiet_NaN();

/// The nearest value that `Scalar` represents.
inline double round_to_scalar(double value) {
  return static_cast<float>(static_cast<Scalar>(static_cast<float>(value)));
}

/// The L2 norm of the difference over that of `expected`; NaN if either is not finite.
inline double relative_error(const Matrix& actual, const Matrix& expected) {
  const oracle::Vector a = oracle::flatten(actual);
  const oracle::Vector b = oracle::flatten(expected);
  if (a.size() != b.size()) return quiet_nan;
  double squared_error = 0;
  double squared_norm = 1e-30;
  for (std::size_t i = 0; i < a.size(); ++i) {
    squared_error += (a[i] - b[i]) * (a[i] - b[i]);
    squared_norm += b[i] * b[i];
  }
  return std::sqrt(squared_error / squared_norm);
}

class Random {
 public:
  explicit Random(unsigned seed = 1) : engine_(seed) {}

  double normal(double standard_deviation = 1) {
    return round_to_scalar(standard_deviation * normal_(engine_));
  }

  /// Uniform in [0, limit).
  int uniform_int(int limit) { return static_cast<int>(engine_() % limit); }

  Matrix normal_matrix(std::size_t row_count, std::size_t column_count) {
    return oracle::map(oracle::zeros(row_count, column_count), [this](double) { return normal(); });
  }

 private:
  std::mt19937 engine_;
  std::normal_distribution<double> normal_;
};

inline std::vector<Token> make_random_tokens(int token_count, int vocab_size, unsigned seed = 1) {
  Random random(seed);
  std::vector<Token> tokens(token_count);
  for (Token& token : tokens) token = random.uniform_int(vocab_size);
  return tokens;
}

template <class T>
BufferOn<TestBackend, T> upload(const std::vector<T>& values) {
  return BufferOn<TestBackend, T>(std::span(values));
}

template <class T>
std::vector<T> download(const BufferOn<TestBackend, T>& buffer) {
  std::vector<T> values(buffer.size());
  if (!values.empty())
    TestBackend::Memory::copy(values.data(), buffer.data(), buffer.span().size_bytes());
  return values;
}

/// A matrix in the backend's memory.
template <class T = Scalar>
class DeviceMatrix {
 public:
  DeviceMatrix(const Matrix& values, Index column_count) : column_count_(column_count) {
    std::vector<T> converted;
    for (const double value : oracle::flatten(values)) {
      converted.push_back(static_cast<T>(static_cast<float>(value)));
    }
    buffer_ = upload(converted);
  }

  explicit DeviceMatrix(const Matrix& values) : DeviceMatrix(values, std::ssize(values.at(0))) {}

  /// Filled with NaN, so that an element that is never written fails the test.
  DeviceMatrix(Index row_count, Index column_count)
      : DeviceMatrix(Matrix(row_count, oracle::Vector(column_count, quiet_nan)), column_count) {}

  Rows<T> rows() {
    return {buffer_.data(), std::ssize(buffer_.span()) / column_count_, column_count_};
  }
  std::span<T> span() { return buffer_.span(); }

  [[nodiscard]] Matrix to_host() const {
    const std::vector<T> stored = download(buffer_);
    return oracle::reshape(std::vector<float>(stored.begin(), stored.end()), column_count_);
  }

 private:
  Index column_count_;
  BufferOn<TestBackend, T> buffer_;
};

/// Runs a Layer or a Stack on `x`, and returns its output. `states` is a State or States.
template <class Runner, class StateOrPool>
Matrix run_forward(Runner& runner, StateOrPool& states, const Matrix& x, const Batch& batch = {}) {
  const Index column_count = std::ssize(x.at(0));
  DeviceMatrix in(x);
  DeviceMatrix out(std::ssize(x), column_count);
  runner.forward(states, in.rows(), out.rows(), batch);
  return out.to_host();
}

}  // namespace msgla::test
