// A batch of many tokens per SM, for which the row-wise ops run two items per warp.
#include <vector>

#include "support/padding.hpp"

namespace msgla::test {
namespace {

template <class Element>
std::vector<Element> repeat(const std::vector<Element>& period, int period_count) {
  std::vector<Element> elements;
  for (int i = 0; i < period_count; ++i) {
    elements.insert(elements.end(), period.begin(), period.end());
  }
  return elements;
}

// An odd length and count make pairs of items straddle sequences, and the end of the batch.
TEST_CASE("every sequence of a large batch is correct, with or without a mask") {
  using C = Config<Hidden<176>, Scales<3, 1, 2>, Heads<1, 2, 1>>;
  constexpr int length = 37;
  const int sequence_count =
      detail::gpu::LaunchContext::create_on_current_device(nullptr).sm_count / 2 * 2 + 1;
  const LayerFixture<C> fixture;
  Layer<C, TestBackend> layer{fixture.weights()};
  for (const bool has_mask : {false, true}) {
    CAPTURE(has_mask);
    oracle::Mask mask(length, true);
    for (int t = 0; has_mask && t < length; t += 5) mask[t] = false;
    const Matrix x = fill_padding_with_nan(Random().normal_matrix(length, C::hidden), mask);
    const Matrix expected = compute_padded_expected(fixture, x, mask, Padding::skip);
    States<C, TestBackend> states(sequence_count);
    const auto mask_bytes = upload_mask(has_mask ? repeat(mask, sequence_count) : oracle::Mask{});
    const Matrix y =
        run_forward(layer, states, repeat(x, sequence_count), {.mask = mask_bytes.span()});
    for (int first = 0; first < std::ssize(y); first += length) {
      CAPTURE(first);
      CHECK_CLOSE(oracle::slice(y, first, first + length), expected);
    }
  }
}

}  // namespace
}  // namespace msgla::test
