// Config and ModelConfig: from a list of options to a validated spec.
#pragma once

#include "msgla/core/push_macros.inc"

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>

#include "msgla/core/integer.hpp"
#include "msgla/core/options.hpp"
#include "msgla/core/spec.hpp"

namespace msgla::inline MSGLA_ABI::detail {

enum class ConfigError {
  none,
  unknown_option,
  repeated_option,
  not_positive,
  no_hidden,
  no_scales,
  repeated_scale,
  list_length_mismatch,
  too_few_heads,
  empty_head,
  invalid_eps,
  invalid_clamp,
  no_layer,
  no_blocks,
  tied_without_vocab,
  projection_with_vocab,
};

/// Fails the build with one message. It is separate from Config, which stays usable after an error,
/// so that no follow-up errors hide that message.
template <ConfigError Code>
void report_error() {
  static_assert(Code != ConfigError::unknown_option,
                "msgla: an argument is not an option of this config");
  static_assert(Code != ConfigError::repeated_option, "msgla: an option is given twice");
  static_assert(Code != ConfigError::not_positive,
                "msgla: sizes, scales and head counts must be positive");
  static_assert(Code != ConfigError::no_hidden, "msgla: a Config needs Hidden<N>");
  static_assert(Code != ConfigError::no_scales, "msgla: Scales<...> needs at least one scale");
  static_assert(Code != ConfigError::repeated_scale, "msgla: a scale is repeated in Scales<...>");
  static_assert(Code != ConfigError::list_length_mismatch,
                "msgla: Heads<...> needs one entry per scale");
  static_assert(Code != ConfigError::too_few_heads, "msgla: more than four scales need Heads<...>");
  static_assert(Code != ConfigError::empty_head,
                "msgla: Hidden<N> is too small for this many heads");
  static_assert(Code != ConfigError::invalid_eps, "msgla: NormEps must be positive");
  static_assert(Code != ConfigError::invalid_clamp, "msgla: ClampMin must not be positive");
  static_assert(Code != ConfigError::no_layer,
                "msgla: a ModelConfig starts with its layer's Config");
  static_assert(Code != ConfigError::no_blocks, "msgla: a ModelConfig needs Blocks<N>");
  static_assert(Code != ConfigError::tied_without_vocab, "msgla: TiedEmbeddings needs Vocab<N>");
  static_assert(Code != ConfigError::projection_with_vocab,
                "msgla: Inputs<N> and Outputs<N> are for a model without Vocab<N>");
}

template <ConfigError Code>
constexpr bool require_no_error() {
  return (static_cast<void>(&report_error<Code>), Code == ConfigError::none);
}

template <class Range>
constexpr bool has_duplicates(const Range& values) {
  return std::ranges::any_of(values,
                             [&](auto value) { return std::ranges::count(values, value) > 1; });
}

template <Setting S, class... Options>
inline constexpr bool is_set = ((Options::setting == S) || ...);  // NOLINT(*-cast): there is none

template <class Spec, class... Options>
constexpr ConfigError validate_options() {
  if constexpr (!(OptionFor<Options, Spec> && ...)) {
    return ConfigError::unknown_option;
  } else if (has_duplicates(std::array<Setting, sizeof...(Options)>{Options::setting...})) {
    return ConfigError::repeated_option;
  } else {
    return (Options::has_positive_sizes && ...) ? ConfigError::none : ConfigError::not_positive;
  }
}

inline constexpr int default_head_count = 4;

template <int BranchCount>
inline constexpr auto even_head_counts = [] {
  std::array<int, to_size(BranchCount)> head_counts{};
  for (int b = 0; b < BranchCount; ++b) {
    head_counts[to_size(b)] = compute_even_head_count(default_head_count, BranchCount, b);
  }
  return head_counts;
}();

/// The spec that valid options give, with the paper's defaults for the rest.
template <class... Options>
constexpr LayerSpec make_layer_spec() {
  constexpr LayerSpec explicit_spec = [] {
    LayerSpec spec;
    spec.scales = Scales<1, 2, 4>::values;
    (Options::apply(spec), ...);
    return spec;
  }();
  LayerSpec spec = explicit_spec;
  if (!is_set<Setting::heads, Options...>) {
    spec.head_counts = even_head_counts<explicit_spec.scales.size()>;
  }
  const int head_count = std::max(spec.count_heads(), 1);
  if (spec.key_dim == 0) spec.key_dim = spec.hidden / 2 / head_count;
  if (spec.value_dim == 0) spec.value_dim = spec.hidden / head_count;
  return spec;
}

template <class... Options>
constexpr ConfigError validate_layer_config() {
  constexpr ConfigError error = validate_options<LayerSpec, Options...>();
  if constexpr (error != ConfigError::none) {
    return error;
  } else {
    const LayerSpec spec = make_layer_spec<Options...>();
    if (spec.hidden == 0) return ConfigError::no_hidden;
    if (spec.scales.empty()) return ConfigError::no_scales;
    if (has_duplicates(spec.scales)) return ConfigError::repeated_scale;
    if (spec.head_counts.size() != spec.scales.size()) return ConfigError::list_length_mismatch;
    if (spec.head_counts.back() == 0) return ConfigError::too_few_heads;
    if (spec.key_dim == 0 || spec.value_dim == 0) return ConfigError::empty_head;
    if (!(spec.norm_eps > 0)) return ConfigError::invalid_eps;
    return spec.clamp_min <= 0 ? ConfigError::none : ConfigError::invalid_clamp;
  }
}

template <class... Options>
constexpr LayerSpec make_valid_layer_spec() {
  if constexpr (require_no_error<validate_layer_config<Options...>()>()) {
    return make_layer_spec<Options...>();
  } else {
    return make_layer_spec<Hidden<64>>();
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail

namespace msgla {

/// The config of one layer: `Config<Hidden<64>, Scales<1, 2, 4>, Heads<2, 1, 1>>`, in any order.
template <class... Options>
struct Config {
  using LayerConfig = Config;
  static constexpr detail::LayerSpec layer = detail::make_valid_layer_spec<Options...>();
  static constexpr int hidden = layer.hidden;
  static constexpr int branch_count = static_cast<int>(layer.scales.size());
  static constexpr int depth = 1;
  static constexpr int input_width = hidden;
  static constexpr int output_width = hidden;
};

/// A Config or a ModelConfig. With std::same_as, Clang 22 would reject some of them.
template <class C>
concept AnyConfig = std::is_same_v<decltype(C::layer), const detail::LayerSpec>;

template <class C>
concept AnyModelConfig =
    AnyConfig<C> && std::is_same_v<decltype(C::model), const detail::ModelSpec>;

template <class C>
concept AnyLayerConfig = AnyConfig<C> && !AnyModelConfig<C>;

template <class C>
concept AnyLanguageModelConfig = AnyModelConfig<C> && (C::model.vocab_size > 0);

}  // namespace msgla

namespace msgla::inline MSGLA_ABI::detail {

template <class Layer, class... Options>
constexpr ConfigError validate_model_config() {
  constexpr ConfigError error = validate_options<ModelSpec, Options...>();
  if constexpr (!AnyLayerConfig<Layer>) {
    return ConfigError::no_layer;
  } else if constexpr (error != ConfigError::none) {
    return error;
  } else if (!is_set<Setting::blocks, Options...>) {
    return ConfigError::no_blocks;
  } else if (is_set<Setting::vocab, Options...>) {
    return is_set<Setting::inputs, Options...> || is_set<Setting::outputs, Options...>
               ? ConfigError::projection_with_vocab
               : ConfigError::none;
  } else {
    return is_set<Setting::tied, Options...> ? ConfigError::tied_without_vocab : ConfigError::none;
  }
}

template <class Layer, class... Options>
constexpr ModelSpec make_valid_model_spec() {
  if constexpr (require_no_error<validate_model_config<Layer, Options...>()>()) {
    ModelSpec spec{.mlp_width = default_mlp_width(Layer::hidden)};
    (Options::apply(spec), ...);
    return spec;
  } else {
    return {.block_count = 1, .mlp_width = 64, .vocab_size = 64};
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail

namespace msgla {

/// Decoder blocks of a layer and an MLP: `ModelConfig<Config<...>, Blocks<24>, Vocab<32000>>`.
template <class Layer, class... Options>
struct ModelConfig {
  using LayerConfig = std::conditional_t<AnyLayerConfig<Layer>, Layer, Config<Hidden<64>>>;
  static constexpr detail::LayerSpec layer = LayerConfig::layer;
  static constexpr detail::ModelSpec model = detail::make_valid_model_spec<Layer, Options...>();
  static constexpr int hidden = LayerConfig::hidden;
  static constexpr int branch_count = LayerConfig::branch_count;
  static constexpr int depth = model.block_count;
  static constexpr int vocab = model.vocab_size;
  static constexpr int input_width = model.input_size > 0 ? model.input_size : hidden;
  static constexpr int output_width = model.output_size > 0 ? model.output_size : hidden;
};

}  // namespace msgla

#include "msgla/core/pop_macros.inc"
