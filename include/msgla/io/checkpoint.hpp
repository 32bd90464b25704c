// Matches the tensors of a compiled config with those of a checkpoint, in any of its layouts.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "msgla/core/error.hpp"
#include "msgla/core/spec.hpp"
#include "msgla/core/tensor.hpp"
#include "msgla/io/config_check.hpp"
#include "msgla/io/json.hpp"
#include "msgla/io/safetensors_header.hpp"
#include "msgla/io/shards.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

inline std::string replace_first(std::string name, std::string_view pattern,
                                 std::string_view replacement) {
  const std::size_t offset = name.find(pattern);
  if (offset != std::string::npos) name.replace(offset, pattern.size(), replacement);
  return name;
}

/// Empty for the router of plain GLA, which has none: one branch gets weight 1 from any router.
inline std::optional<std::string> get_checkpoint_name(const std::string& name, bool is_plain_gla) {
  if (!is_plain_gla) return name;
  if (name.ends_with("fuse.weight") || name.ends_with("fuse.bias")) return std::nullopt;
  return replace_first(name, "branches.0.", "");
}

/// The heads' norm has this name where the paper's code does not fuse it with the output gate.
inline std::string rename_to_unfused_norm(const std::string& name) {
  return replace_first(name, "g_norm_swish_gate.", "g_norm.");
}

/// A directory whose config, tensor names, shapes and types have all been checked.
class Checkpoint {
 public:
  Checkpoint(const std::filesystem::path& directory, const LayerSpec& layer,
             const std::optional<ModelSpec>& model, std::span<const TensorInfo> expected_tensors)
      : directory_(directory.string()) {
    const JsonDocument config(directory / "config.json");
    check_config(config.get_root(), layer, model);
    is_plain_gla_ = is_plain_gla(config.get_root());
    is_tied_ = model && model->has_tied_embeddings;
    shard_map_ = open_shards(directory);

    std::set<std::string_view> used_names;
    for (const TensorInfo& tensor : expected_tensors) {
      if (const std::optional<Location> location = locate(tensor)) {
        used_names.insert(check_tensor(*location));
      }
    }
    if (is_tied_ && has_tensor(head_name)) {
      used_names.insert(check_tensor({head_name, {model->vocab_size, layer.hidden}}));
    }
    if (model && model->vocab_size == 0) used_names.insert({embeddings_name, head_name});
    for (const auto& [name, shard] : shard_map_) {
      if (used_names.contains(name)) continue;
      fail(shard->path().string(), ": tensor ", name, " has shape ",
           format_shape(shard->shape(name)), ", but the compiled config has no such tensor");
    }
    if (is_tied_ && has_tensor(head_name) && has_tensor(embeddings_name)) {
      check_tied_tensors_equal(to_size(model->vocab_size) * to_size(layer.hidden));
    }
  }

  void read(const TensorInfo& tensor, std::span<float> out) const {
    if (const std::optional<Location> location = locate(tensor)) {
      find_shard(*location).second->read_into(location->name, out, location->offset);
    } else {
      std::ranges::fill(out, 0.0F);
    }
  }

 private:
  static constexpr const char* embeddings_name = "model.embeddings.weight";
  static constexpr const char* head_name = "lm_head.weight";

  /// The stored tensor that contains a requested one.
  struct Location {
    std::string name;
    std::vector<int> shape;
    std::size_t offset = 0;  // of the requested tensor, in elements
  };

  [[nodiscard]] bool has_tensor(std::string_view name) const { return shard_map_.contains(name); }

  [[nodiscard]] std::optional<Location> locate(const TensorInfo& tensor) const {
    const std::optional<std::string> stored = get_checkpoint_name(tensor.name, is_plain_gla_);
    if (!stored) return std::nullopt;
    const std::string& name = *stored;
    if (std::optional<Location> fused_location = locate_in_fused_mlp(tensor)) return fused_location;

    // Of two tied tensors, a writer may have stored either.
    const std::string alias =
        is_tied_ && name == embeddings_name ? head_name : rename_to_unfused_norm(name);
    return Location{!has_tensor(name) && has_tensor(alias) ? alias : name, tensor.shape};
  }

  /// Older files stack the gate and up projections in one gate_proj, the gate first.
  [[nodiscard]] std::optional<Location> locate_in_fused_mlp(const TensorInfo& tensor) const {
    const std::string gate_name = replace_first(tensor.name, "mlp.up_proj.", "mlp.gate_proj.");
    const std::string up_name = replace_first(tensor.name, "mlp.gate_proj.", "mlp.up_proj.");
    if (gate_name == up_name || has_tensor(up_name) || !has_tensor(gate_name)) return std::nullopt;
    // A gate_proj of the plain shape means that up_proj is missing.
    if (shard_map_.at(gate_name)->shape(gate_name) == tensor.shape) return std::nullopt;
    return Location{gate_name,
                    {2 * tensor.shape[0], tensor.shape[1]},
                    tensor.name == up_name ? tensor.size() : 0};
  }

  [[nodiscard]] const ShardMap::value_type& find_shard(const Location& location) const {
    const auto found = shard_map_.find(location.name);
    if (found == shard_map_.end()) {
      fail(directory_, ": tensor ", location.name,
           " is missing, but the compiled config needs it, with shape ",
           format_shape(location.shape));
    }
    return *found;
  }

  /// Returns the name, in storage that lives as long as this object.
  [[nodiscard]] std::string_view check_tensor(const Location& location) const {
    const auto& [name, shard] = find_shard(location);
    if (const std::vector<int> shape = shard->shape(name); shape != location.shape) {
      fail(shard->path().string(), ": tensor ", name, " has shape ", format_shape(shape),
           ", but the compiled config needs ", format_shape(location.shape));
    }
    shard->require<float>(name);
    return name;
  }

  /// Compares the bits of the values as floats, a chunk at a time, whatever their stored types.
  void check_tied_tensors_equal(std::size_t element_count) const {
    constexpr std::size_t chunk_size = std::size_t{1} << 18U;
    std::vector<float> head_values;
    std::vector<float> embedding_values;
    for (std::size_t offset = 0; offset < element_count; offset += chunk_size) {
      head_values.resize(std::min(chunk_size, element_count - offset));
      embedding_values.resize(head_values.size());
      shard_map_.at(head_name)->read_into<float>(head_name, head_values, offset);
      shard_map_.at(embeddings_name)->read_into<float>(embeddings_name, embedding_values, offset);
      if (!std::ranges::equal(std::as_bytes(std::span(head_values)),
                              std::as_bytes(std::span(embedding_values)))) {
        fail(directory_, ": tensor ", head_name, " differs from ", embeddings_name,
             ", but tie_word_embeddings is true; set it to false to use both tensors");
      }
    }
  }

  std::string directory_;
  bool is_plain_gla_ = false;
  bool is_tied_ = false;
  ShardMap shard_map_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::io
