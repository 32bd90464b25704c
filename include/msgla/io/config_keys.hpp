// The keys of config.json: the one table of their types, defaults, rules and config options.
//
// Each row is a rule in JSON, and a function that compares the key with a compiled config.
// config_check.hpp, cmake/config and the PyTorch package's config.py all read the rules from this
// file, in order; the last two take every raw string literal for a rule. A rule has these fields:
//
//   key, alias    The key, and an older name that is read if the key is missing or null.
//   type          null, boolean, string, integer or number; or one of
//                   factor       a number that multiplies hidden_size to give a width
//                   scales       a list of distinct positive integers
//                   head_counts  a list that splits num_heads over the scales; evenly by default
//   default       For a missing or null key. A null boolean is false, as it is in Python.
//   enum, equals  The implemented values; an earlier key that has the only implemented value.
//   min           Of an integer (1 by default) or of a factor's width: a number or an earlier key.
//   above, max    The bounds of a number, exclusive and inclusive.
//   when, unless  The key is read only if this earlier key is, or is not, true or nonzero.
//   excludes      A nonzero value is an error unless this earlier key is 0.
//   gla           Replaces the value if model_type is "gla". If it is null, the key is ignored.
//   option, omit  The template argument that a value other than null and `omit` stands for, where
//                 @key@ is a key's value; or an object that maps values to template arguments.
//                 From num_hidden_layers on, they are arguments of ModelConfig.
#pragma once

#include <array>

#include "msgla/core/finite.hpp"
#include "msgla/core/spec.hpp"
#include "msgla/io/config_value.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

struct ConfigKey {
  const char* rule;
  void (*compare)(const ConfigValue& value, const CompiledConfig& compiled) = nullptr;
};

// clang-format off
inline constexpr auto config_keys = std::to_array<ConfigKey>({
  {R"({"key": "model_type", "type": "string", "default": "ms_gla", "enum": ["ms_gla", "gla"]})"},
  {R"({"key": "attn", "type": "null"})"},
  {R"({"key": "attnres_block_size", "type": "null"})"},
  {R"({"key": "hidden_act", "type": "string", "default": "swish", "enum": ["swish", "silu"]})"},
  {R"({"key": "gate_low_rank_dim", "type": "integer", "enum": [16]})"},
  {R"({"key": "gate_logit_normalizer", "type": "integer", "enum": [16]})"},
  {R"({"key": "fuse_norm", "type": "boolean", "default": true})"},  // only names a tensor

  {R"({"key": "hidden_size", "type": "integer", "default": 2048,
       "option": "Hidden<@hidden_size@>"})",
   [](auto& value, auto& compiled) { value.expect(compiled.layer.hidden); }},

  {R"({"key": "scales", "type": "scales", "default": [1, 2, 4], "gla": [1],
       "option": "Scales<@scales@>"})",
   [](auto& value, auto& compiled) { value.expect_list(compiled.layer.scales, " as scales"); }},

  {R"({"key": "num_heads", "type": "integer", "default": 4})",
   [](auto& value, auto& compiled) { value.expect(compiled.layer.count_heads()); }},

  {R"({"key": "num_kv_heads", "type": "integer", "equals": "num_heads"})"},

  {R"({"key": "scale_num_heads", "type": "head_counts", "gla": null,
       "option": "Heads<@scale_num_heads@>"})",
   [](auto& value, auto& compiled) { value.expect_list(compiled.layer.head_counts, " heads"); }},

  {R"({"key": "pool_mode", "type": "string", "default": "avg", "enum": ["avg", "last"], "gla": null,
       "option": {"last": "LastTokenPooling"}})",
   [](auto& value, auto& compiled) {
     value.expect(compiled.layer.pooling == Pooling::last_token ? "last" : "avg");
   }},

  {R"({"key": "fuse_mode", "type": "string", "default": "softmax", "enum": ["softmax", "mean"],
       "gla": null, "option": {"mean": "MeanFusion"}})",
   [](auto& value, auto& compiled) {
     value.expect(compiled.layer.fusion == Fusion::mean ? "mean" : "softmax");
   }},

  {R"({"key": "expand_k", "type": "factor", "default": 0.5, "min": "num_heads",
       "option": "KeyDim<static_cast<int>(@hidden_size@ * @expand_k@) / @num_heads@>"})",
   [](auto& value, auto& compiled) {
     value.expect_head_dim(compiled.layer, compiled.layer.key_dim);
   }},

  {R"({"key": "expand_v", "type": "factor", "default": 1, "min": "num_heads",
       "option": "ValueDim<static_cast<int>(@hidden_size@ * @expand_v@) / @num_heads@>"})",
   [](auto& value, auto& compiled) {
     value.expect_head_dim(compiled.layer, compiled.layer.value_dim);
   }},

  {R"({"key": "use_short_conv", "type": "boolean", "default": false})",
   [](auto& value, auto& compiled) { value.expect(compiled.layer.conv_tap_count > 0); }},

  {R"({"key": "conv_size", "type": "integer", "default": 4, "when": "use_short_conv",
       "option": "ShortConv<@conv_size@>"})",
   [](auto& value, auto& compiled) { value.expect(compiled.layer.conv_tap_count); }},

  {R"({"key": "feature_map", "type": "string", "enum": ["relu", "swish", "silu", "sigmoid"],
       "option": {"relu": "FeatureMap<msgla::Activation::relu>",
                  "swish": "FeatureMap<msgla::Activation::silu>",
                  "silu": "FeatureMap<msgla::Activation::silu>",
                  "sigmoid": "FeatureMap<msgla::Activation::sigmoid>"}})",
   [](auto& value, auto& compiled) {
     switch (compiled.layer.feature_map) {
       case Activation::none: return value.expect(nullptr);
       case Activation::relu: return value.expect("relu");
       case Activation::silu: return value.expect(value.json == "swish" ? "swish" : "silu");
       case Activation::sigmoid: return value.expect("sigmoid");
     }
   }},

  {R"({"key": "clamp_min", "type": "number", "max": 0, "option": "ClampMin<@clamp_min@>"})",
   [](auto& value, auto& compiled) {
     if (!is_finite(compiled.layer.clamp_min)) return value.expect(nullptr);
     value.expect_float(compiled.layer.clamp_min);
   }},

  {R"({"key": "use_output_gate", "type": "boolean", "default": true,
       "option": {"false": "NoOutputGate"}})",
   [](auto& value, auto& compiled) { value.expect(compiled.layer.has_output_gate); }},

  {R"({"key": "elementwise_affine", "type": "boolean", "default": true,
       "option": {"false": "NoNormWeight"}})",
   [](auto& value, auto& compiled) { value.expect(compiled.layer.has_norm_weight); }},

  {R"({"key": "norm_eps", "alias": "rms_norm_eps", "type": "number", "default": 1e-6, "above": 0,
       "option": "NormEps<@norm_eps@>", "omit": 1e-6})",
   [](auto& value, auto& compiled) { value.expect_float(compiled.layer.norm_eps); }},

  {R"({"key": "num_hidden_layers", "type": "integer", "option": "Blocks<@num_hidden_layers@>"})",
   [](auto& value, auto& compiled) {
     if (compiled.model.block_count > 0) return value.expect(compiled.model.block_count);
     if (value.field.is_set()) {
       value.field.reject("the compiled config is a single layer, not a ModelConfig");
     }
   }},

  {R"({"key": "intermediate_size", "type": "integer", "when": "num_hidden_layers",
       "option": "Mlp<@intermediate_size@>"})",
   [](auto& value, auto& compiled) {
     if (value.field.is_set()) value.expect(compiled.model.mlp_width);
   }},

  {R"({"key": "hidden_ratio", "type": "factor", "default": 4, "min": 2,
       "when": "num_hidden_layers", "unless": "intermediate_size",
       "option": "Mlp<msgla::default_mlp_width(@hidden_size@, @hidden_ratio@)>"})",
   [](auto& value, auto& compiled) {
     value.expect_derived(default_mlp_width(compiled.layer.hidden, value.get_number()),
                          compiled.model.mlp_width, " as intermediate_size");
   }},

  // A stack on feature vectors, whose vocab is 0, ignores a checkpoint's embeddings and head.
  {R"({"key": "vocab_size", "type": "integer", "default": 32000, "min": 0,
       "when": "num_hidden_layers", "option": "Vocab<@vocab_size@>", "omit": 0})",
   [](auto& value, auto& compiled) {
     if (compiled.model.vocab_size > 0) value.expect(compiled.model.vocab_size);
   }},

  {R"({"key": "tie_word_embeddings", "type": "boolean", "default": false, "when": "vocab_size",
       "option": {"true": "TiedEmbeddings"}})",
   [](auto& value, auto& compiled) {
     if (compiled.model.vocab_size > 0) value.expect(compiled.model.has_tied_embeddings);
   }},

  {R"({"key": "input_size", "type": "integer", "default": 0, "min": 0, "when": "num_hidden_layers",
       "excludes": "vocab_size", "option": "Inputs<@input_size@>", "omit": 0})",
   [](auto& value, auto& compiled) { value.expect(compiled.model.input_size); }},

  {R"({"key": "output_size", "type": "integer", "default": 0, "min": 0, "when": "num_hidden_layers",
       "excludes": "vocab_size", "option": "Outputs<@output_size@>", "omit": 0})",
   [](auto& value, auto& compiled) { value.expect(compiled.model.output_size); }},
});
// clang-format on

}  // namespace msgla::inline MSGLA_ABI::detail::io
