// Padded inputs, and the expected output of each padding mode.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/layer_fixture.hpp"

namespace msgla::test {

inline BufferOn<TestBackend, std::uint8_t> upload_mask(const oracle::Mask& mask) {
  return upload(std::vector<std::uint8_t>(mask.begin(), mask.end()));
}

inline Matrix fill_padding_with_nan(Matrix x, const oracle::Mask& mask) {
  for (std::size_t t = 0; t < x.size(); ++t) {
    if (!mask[t]) x[t].assign(x[t].size(), quiet_nan);
  }
  return x;
}

/// Padding::skip gives the output of the unpadded sequence, with zero rows for the padding.
template <class C>
Matrix compute_padded_expected(const LayerFixture<C>& fixture, const Matrix& x,
                               const oracle::Mask& mask, Padding padding) {
  if (padding == Padding::grid) return fixture.compute_expected(x, mask);
  Matrix unpadded;
  for (std::size_t t = 0; t < x.size(); ++t) {
    if (mask[t]) unpadded.push_back(x[t]);
  }
  const Matrix y = fixture.compute_expected(unpadded);
  Matrix padded = oracle::zeros(x.size(), C::hidden);
  for (std::size_t t = 0, row = 0; t < x.size(); ++t) {
    if (mask[t]) padded[t] = y[row++];
  }
  return padded;
}

}  // namespace msgla::test
