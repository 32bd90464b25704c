// Random weights, shared by the library and the oracle.
#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "oracle/oracle.hpp"
#include "support/backend.hpp"

namespace msgla::test {

using Tiny = Config<Hidden<64>, Scales<1, 2, 4>, Heads<2, 1, 1>>;
using OddSized = Config<Hidden<60>, Scales<3, 1>, Heads<1, 2>, KeyDim<12>, ValueDim<22>>;
using WithShortConv = Config<Hidden<64>, ShortConv<4>>;

inline constexpr oracle::InputQuantization input_quantization{
    .group_size = get_quantization_group_size<TestBackend>(),
#ifdef MSGLA_HAS_SATURATING_DOT
    .limits_pairs = true,
#endif
};

inline oracle::Options make_oracle_options(const detail::LayerSpec& spec) {
  const std::map<Activation, std::function<double(double)>> feature_maps{
      {Activation::none, std::identity{}},
      {Activation::relu, oracle::relu},
      {Activation::silu, oracle::silu},
      {Activation::sigmoid, oracle::sigmoid}};
  return {.scales = {spec.scales.begin(), spec.scales.end()},
          .key_dim = static_cast<std::size_t>(spec.key_dim),
          .value_dim = static_cast<std::size_t>(spec.value_dim),
          .last_token = spec.pooling == detail::Pooling::last_token,
          .mean_fusion = spec.fusion == detail::Fusion::mean,
          .feature_map = feature_maps.at(spec.feature_map),
          .clamp_min = spec.clamp_min,
          .eps = spec.norm_eps,
          .quantization = input_quantization};
}

/// The normal distribution of gate biases. The default gives decays both near 0 and near 1.
struct GateBias {
  double mean = -5;
  double standard_deviation = 25;
};

/// A tensor's values after the backend has rounded them to its weight format.
template <Backend B>
oracle::Vector round_to_weight_format(const TensorInfo& tensor, std::span<const float> values) {
  oracle::Vector stored(values.begin(), values.end());
  if constexpr (detail::has_separate_gate_matrix<B>) {
    const auto name_contains = [&](const char* text) {
      return tensor.name.find(text) != std::string::npos;
    };
    if (tensor.shape.size() != 2 || name_contains("gk_proj") || name_contains("fuse") ||
        name_contains("input_proj")) {
      return stored;
    }
    const int row_count = tensor.shape[0];
    const int column_count = tensor.shape[1];
    std::vector<typename B::Matrix::Element> packed(
        B::Matrix::get_element_count(row_count, column_count));
    B::Matrix::pack({values.data(), row_count, column_count}, packed.data());
    const typename B::Matrix matrix{packed.data(), row_count, column_count};
    for (int i = 0; i < row_count * column_count; ++i)
      stored[i] = matrix.at(i / column_count, i % column_count);
  }
  return stored;
}

/// A head's first output is sign(q . k) times a unit vector. If a seed makes that dot product
/// nearly cancel, rounding q and k to 16 bits flips it, and no 16-bit kernel can match the oracle.
template <AnyConfig C>
class LayerFixture {
 public:
  explicit LayerFixture(GateBias gates = {})
      : weights_([&](const TensorInfo& tensor, std::span<float> values) {
          for (float& value : values) value = static_cast<float>(sample_value(tensor, gates));
          tensors_[tensor.name] = round_to_weight_format<TestBackend>(tensor, values);
        }) {}

  [[nodiscard]] const Weights<C, TestBackend>& weights() const { return weights_; }

  [[nodiscard]] Matrix compute_expected(const Matrix& x, const oracle::Mask& grid_mask = {}) const {
    if constexpr (AnyModelConfig<C>) {
      return oracle::forward_stack(make_oracle_options(C::layer), {&tensors_}, x, grid_mask);
    } else {
      return oracle::forward_layer(make_oracle_options(C::layer), {&tensors_}, x, grid_mask);
    }
  }

  [[nodiscard]] Matrix compute_expected_logits(const std::vector<Token>& tokens) const {
    return oracle::compute_logits(make_oracle_options(C::layer), {&tensors_}, tokens);
  }

  [[nodiscard]] const std::map<std::string, oracle::Vector>& tensors() const { return tensors_; }

 private:
  double sample_value(const TensorInfo& tensor, GateBias gates) {
    if (tensor.name.ends_with("gk_proj.1.bias"))
      return gates.mean + random_.normal(gates.standard_deviation);
    if (tensor.role == TensorRole::norm) return 1 + random_.normal(0.2);
    if (tensor.role == TensorRole::bias) return random_.normal();
    return random_.normal(1 / std::sqrt(tensor.shape.back()));
  }

  Random random_{7};
  std::map<std::string, oracle::Vector> tensors_;
  Weights<C, TestBackend> weights_;
};

}  // namespace msgla::test
