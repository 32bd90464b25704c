// The template arguments of Config and ModelConfig. Each option writes its part of a spec.
#pragma once

#include <array>
#include <concepts>

#include "msgla/core/spec.hpp"

namespace msgla {

namespace common_detail {

/// A real number as a template argument, also for compilers that allow no `double` there.
struct Real {
  constexpr Real(double number) : value(number) {}
  double value;
};

/// What an option sets. No two options of one config may have the same Setting.
enum class Setting {
  hidden,
  scales,
  heads,
  key_dim,
  value_dim,
  pooling,
  fusion,
  conv,
  feature_map,
  clamp_min,
  output_gate,
  norm_weight,
  norm_eps,
  blocks,
  mlp,
  vocab,
  tied,
  inputs,
  outputs,
};

template <Setting S, int... Sizes>
struct Option {
  static constexpr Setting setting = S;
  static constexpr bool has_positive_sizes = ((Sizes > 0) && ...);
};

/// An option that sets one member of a spec to `Value`.
template <Setting S, auto Member, auto Value, int... Sizes>
struct MemberOption : Option<S, Sizes...> {
  template <class Spec>
  static constexpr void apply(Spec& spec)
    requires requires { spec.*Member; }
  {
    spec.*Member = Value;
  }
};

template <Setting S, auto Member, int Size>
using SizeOption = MemberOption<S, Member, Size, Size>;

template <class T, class Spec>
concept OptionFor = requires(Spec& spec) {
  { T::setting } -> std::convertible_to<Setting>;
  T::apply(spec);
};

}  // namespace common_detail

/// Width of the layer's input and output.
template <int N>
struct Hidden : detail::SizeOption<detail::Setting::hidden, &detail::LayerSpec::hidden, N> {};

/// Tokens per pooled row, one value per branch, in any order. Default: 1, 2, 4.
template <int... S>
struct Scales : detail::Option<detail::Setting::scales, S...> {
  static constexpr std::array<int, sizeof...(S)> values{S...};
  static constexpr void apply(detail::LayerSpec& spec) { spec.scales = values; }
};

/// Heads of each branch. Default: four in all, split evenly.
template <int... H>
struct Heads : detail::Option<detail::Setting::heads, H...> {
  static constexpr std::array<int, sizeof...(H)> values{H...};
  static constexpr void apply(detail::LayerSpec& spec) { spec.head_counts = values; }
};

/// Key channels per head. Default: half the hidden size over all heads.
template <int N>
struct KeyDim : detail::SizeOption<detail::Setting::key_dim, &detail::LayerSpec::key_dim, N> {};

/// Value channels per head. Default: the hidden size over all heads.
template <int N>
struct ValueDim : detail::SizeOption<detail::Setting::value_dim, &detail::LayerSpec::value_dim, N> {
};

/// Pools each window's last unmasked token instead of its mean.
struct LastTokenPooling
    : detail::MemberOption<detail::Setting::pooling, &detail::LayerSpec::pooling,
                           detail::Pooling::last_token> {};

/// Weights all branches equally instead of by the router.
struct MeanFusion : detail::MemberOption<detail::Setting::fusion, &detail::LayerSpec::fusion,
                                         detail::Fusion::mean> {};

/// Passes q, k and v through a causal depthwise convolution, then silu.
template <int Taps = 4>
struct ShortConv
    : detail::SizeOption<detail::Setting::conv, &detail::LayerSpec::conv_tap_count, Taps> {};

/// Applies an activation to q and k.
template <Activation A>
struct FeatureMap
    : detail::MemberOption<detail::Setting::feature_map, &detail::LayerSpec::feature_map, A> {};

/// A lower bound for the log-gates; at most 0.
template <detail::Real Min>
struct ClampMin : detail::Option<detail::Setting::clamp_min> {
  static constexpr void apply(detail::LayerSpec& spec) { spec.clamp_min = Min.value; }
};

/// Omits the silu(g) factor on the heads' output.
struct NoOutputGate : detail::MemberOption<detail::Setting::output_gate,
                                           &detail::LayerSpec::has_output_gate, false> {};

/// Omits the weight of the heads' norm.
struct NoNormWeight : detail::MemberOption<detail::Setting::norm_weight,
                                           &detail::LayerSpec::has_norm_weight, false> {};

/// Epsilon of every RMS norm. Default: 1e-6.
template <detail::Real Eps>
struct NormEps : detail::Option<detail::Setting::norm_eps> {
  static constexpr void apply(detail::LayerSpec& spec) { spec.norm_eps = Eps.value; }
};

/// Depth of a model.
template <int N>
struct Blocks : detail::SizeOption<detail::Setting::blocks, &detail::ModelSpec::block_count, N> {};

/// Width of the MLP's hidden layer. Default: default_mlp_width(hidden).
template <int N>
struct Mlp : detail::SizeOption<detail::Setting::mlp, &detail::ModelSpec::mlp_width, N> {};

/// Tokens in the vocabulary. Without it, a model is a stack of blocks on feature vectors.
template <int N>
struct Vocab : detail::SizeOption<detail::Setting::vocab, &detail::ModelSpec::vocab_size, N> {};

/// Uses the embedding table as the output head.
struct TiedEmbeddings
    : detail::MemberOption<detail::Setting::tied, &detail::ModelSpec::has_tied_embeddings, true> {};

/// Adds an affine map from `N` features to the hidden size, before the first block.
template <int N>
struct Inputs : detail::SizeOption<detail::Setting::inputs, &detail::ModelSpec::input_size, N> {};

/// Adds an affine map from the hidden size to `N` outputs, after the final norm.
template <int N>
struct Outputs : detail::SizeOption<detail::Setting::outputs, &detail::ModelSpec::output_size, N> {
};

}  // namespace msgla
