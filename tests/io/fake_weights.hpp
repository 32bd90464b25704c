// A fake of Weights: lists a config's tensors, and stores the values that it is given.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "msgla/core/config.hpp"
#include "msgla/core/tensor.hpp"

namespace msgla::test {

inline void list_layer_tensors(const detail::LayerSpec& layer, const std::string& prefix,
                               std::vector<TensorInfo>& infos) {
  const int branch_count = static_cast<int>(layer.scales.size());
  for (std::size_t b = 0; b < layer.head_counts.size(); ++b) {
    const auto add = [&](const char* name, std::vector<int> shape) {
      infos.push_back({prefix + "branches." + std::to_string(b) + "." + name, std::move(shape)});
    };
    const int key_width = layer.head_counts[b] * layer.key_dim;
    const int value_width = layer.head_counts[b] * layer.value_dim;
    add("q_proj.weight", {key_width, layer.hidden});
    add("k_proj.weight", {key_width, layer.hidden});
    add("v_proj.weight", {value_width, layer.hidden});
    add("o_proj.weight", {layer.hidden, value_width});
    add("gk_proj.0.weight", {gate_rank, layer.hidden});
    add("gk_proj.1.weight", {key_width, gate_rank});
    add("gk_proj.1.bias", {key_width});
    if (layer.has_output_gate) add("g_proj.weight", {value_width, layer.hidden});
    if (layer.has_norm_weight) add("g_norm_swish_gate.weight", {layer.value_dim});
    if (layer.conv_tap_count > 0) {
      add("q_conv1d.weight", {key_width, 1, layer.conv_tap_count});
      add("k_conv1d.weight", {key_width, 1, layer.conv_tap_count});
      add("v_conv1d.weight", {value_width, 1, layer.conv_tap_count});
    }
  }
  infos.push_back({prefix + "fuse.weight", {branch_count, layer.hidden}});
  infos.push_back({prefix + "fuse.bias", {branch_count}});
}

inline void list_model_tensors(const detail::LayerSpec& layer, const detail::ModelSpec& model,
                               std::vector<TensorInfo>& infos) {
  for (int block = 0; block < model.block_count; ++block) {
    const std::string prefix = "model.layers." + std::to_string(block) + ".";
    list_layer_tensors(layer, prefix + "attn.", infos);
    infos.push_back({prefix + "attn_norm.weight", {layer.hidden}});
    infos.push_back({prefix + "mlp_norm.weight", {layer.hidden}});
    infos.push_back({prefix + "mlp.gate_proj.weight", {model.mlp_width, layer.hidden}});
    infos.push_back({prefix + "mlp.up_proj.weight", {model.mlp_width, layer.hidden}});
    infos.push_back({prefix + "mlp.down_proj.weight", {layer.hidden, model.mlp_width}});
  }
  infos.push_back({"model.norm.weight", {layer.hidden}});
  if (model.input_size > 0) {
    infos.push_back({"input_proj.weight", {layer.hidden, model.input_size}});
    infos.push_back({"input_proj.bias", {layer.hidden}});
  }
  if (model.vocab_size == 0) return;
  infos.push_back({"model.embeddings.weight", {model.vocab_size, layer.hidden}});
  if (!model.has_tied_embeddings) {
    infos.push_back({"lm_head.weight", {model.vocab_size, layer.hidden}});
  }
}

template <class C>
struct FakeWeights {
  using Config = C;

  static std::vector<TensorInfo> tensors() {
    std::vector<TensorInfo> infos;
    if constexpr (AnyModelConfig<C>) {
      list_model_tensors(C::layer, C::model, infos);
    } else {
      list_layer_tensors(C::layer, "", infos);
    }
    return infos;
  }

  explicit FakeWeights(TensorSource auto source) {
    for (const TensorInfo& tensor : tensors()) {
      std::vector<float>& tensor_values = values[tensor.name];
      tensor_values.assign(tensor.size(), -1);
      source(tensor, tensor_values);
    }
  }

  std::map<std::string, std::vector<float>> values;
};

}  // namespace msgla::test
