// The fp64 matrices of the oracle.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

namespace oracle {

using Vector = std::vector<double>;
using Matrix = std::vector<Vector>;  // rows

inline Matrix zeros(std::size_t row_count, std::size_t column_count) {
  return {row_count, Vector(column_count)};
}

inline Vector flatten(const Matrix& matrix) {
  Vector values;
  for (const Vector& row : matrix) values.insert(values.end(), row.begin(), row.end());
  return values;
}

template <class Values>
Matrix reshape(const Values& values, std::size_t column_count) {
  Matrix matrix = zeros(values.size() / column_count, column_count);
  for (std::size_t i = 0; i < values.size(); ++i)
    matrix[i / column_count][i % column_count] = values[i];
  return matrix;
}

inline Matrix slice(const Matrix& matrix, std::ptrdiff_t first, std::ptrdiff_t end) {
  return {matrix.begin() + first, matrix.begin() + end};
}

inline Matrix slice_last(const Matrix& matrix, std::size_t row_count) {
  return {matrix.end() - static_cast<std::ptrdiff_t>(row_count), matrix.end()};
}

inline Matrix slice_columns(const Matrix& matrix, std::size_t first, std::size_t count) {
  Matrix result;
  for (const Vector& row : matrix) result.emplace_back(&row[first], &row[first] + count);
  return result;
}

inline double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

inline void append(Matrix& destination, const Matrix& source) {
  destination.insert(destination.end(), source.begin(), source.end());
}

template <class F>
Matrix map(Matrix matrix, const F& f) {
  for (Vector& row : matrix) std::ranges::transform(row, row.begin(), f);
  return matrix;
}

template <class F>
Matrix zip(Matrix a, const Matrix& b, F f) {
  for (std::size_t r = 0; r < a.size(); ++r) {
    std::transform(a[r].begin(), a[r].end(), b[r].begin(), a[r].begin(), f);
  }
  return a;
}

/// x W^T + bias, for a row-major W[out, in].
inline Matrix linear(const Matrix& x, const Vector& weight, const Vector& bias = {}) {
  Matrix y;
  for (const Vector& in : x) {
    Vector& out = y.emplace_back(bias);
    out.resize(weight.size() / in.size());
    for (std::size_t o = 0; o < out.size(); ++o) {
      for (std::size_t i = 0; i < in.size(); ++i) out[o] += in[i] * weight[o * in.size() + i];
    }
  }
  return y;
}

/// Normalizes each group of `width` columns. An empty weight is all ones.
inline Matrix rms_norm(Matrix x, std::size_t width, const Vector& weight, double eps) {
  for (Vector& row : x) {
    for (std::size_t first = 0; first < row.size(); first += width) {
      double sum_of_squares = 0;
      for (std::size_t i = 0; i < width; ++i) sum_of_squares += row[first + i] * row[first + i];
      const double rms = std::sqrt(sum_of_squares / static_cast<double>(width) + eps);
      for (std::size_t i = 0; i < width; ++i) {
        row[first + i] *= (weight.empty() ? 1 : weight[i]) / rms;
      }
    }
  }
  return x;
}

inline Vector softmax(Vector row) {
  const double maximum = *std::ranges::max_element(row);
  double total = 0;
  for (double& value : row) total += value = std::exp(value - maximum);
  for (double& value : row) value /= total;
  return row;
}

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double silu(double x) { return x * sigmoid(x); }
inline double relu(double x) { return std::max(x, 0.0); }
inline double log_sigmoid(double x) {
  return std::min(x, 0.0) - std::log1p(std::exp(-std::abs(x)));
}

}  // namespace oracle
