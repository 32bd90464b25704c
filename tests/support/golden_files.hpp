// Reads the golden files of stored formats, and generates the weights that they were written from.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "msgla/core/tensor.hpp"
#include "oracle/matrix.hpp"

namespace msgla::test {

inline std::string read_file_contents(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  return {std::istreambuf_iterator(stream), {}};
}

/// Values that every format represents exactly: int4 levels, with -127 in each group.
inline void fill_exact_values(const TensorInfo& tensor, std::span<float> values) {
  constexpr std::array<float, 16> levels{-127, -99, -78, -62, -47, -34, -22, -11,
                                         0,    11,  23,  35,  48,  64,  82,  106};
  std::uint32_t seed = 0;
  for (const char character : tensor.name) seed = seed * 31 + character;
  for (std::size_t i = 0; i < values.size(); ++i) {
    seed = seed * 1664525 + 1013904223;
    values[i] = levels[i % tensor.shape.back() % 32 == 0 ? 0 : seed >> 28U] / 512;
    if (tensor.role == TensorRole::norm) values[i] += 1;
  }
}

/// The same values, for the oracle.
inline std::map<std::string, oracle::Vector> make_exact_tensors(
    const std::vector<TensorInfo>& infos) {
  std::map<std::string, oracle::Vector> tensors;
  for (const TensorInfo& tensor : infos) {
    std::vector<float> values(tensor.size());
    fill_exact_values(tensor, values);
    tensors[tensor.name].assign(values.begin(), values.end());
  }
  return tensors;
}

}  // namespace msgla::test
