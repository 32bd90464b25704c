// Finds the safetensors files of a checkpoint directory, and which of them holds each tensor.
#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "msgla/core/error.hpp"
#include "msgla/io/input_file.hpp"
#include "msgla/io/json.hpp"
#include "msgla/io/limits.hpp"
#include "msgla/io/safetensors.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

using Shard = std::shared_ptr<const SafeTensors>;
using ShardMap = std::map<std::string, Shard, std::less<>>;

inline Shard add_shard(const std::filesystem::path& path, ShardMap& shard_map) {
  Shard shard = std::make_shared<const SafeTensors>(path);
  for (const std::string& name : shard->names()) {
    const auto [entry, is_new] = shard_map.emplace(name, shard);
    if (!is_new) {
      fail(path.string(), ": tensor ", name, " is also in ", entry->second->path().string());
    }
  }
  check_tensor_count(path.parent_path().string(), shard_map.size());
  return shard;
}

/// Validates only the name, not the target of a link: in a Hugging Face cache every file is a
/// symbolic link out of its directory.
inline std::filesystem::path get_shard_name(const JsonField& entry) {
  const std::filesystem::path name = entry.get_text();
  if (name.empty() || name.has_root_path() || entry.get_text().find('\0') != std::string::npos ||
      std::ranges::find(name, std::filesystem::path("..")) != name.end()) {
    entry.reject("a shard must be a file inside the checkpoint's directory");
  }
  return name.lexically_normal();
}

inline ShardMap open_indexed_shards(const std::filesystem::path& index_path) {
  const JsonDocument index(index_path, TensorLevel{2});
  ShardMap shard_map;
  std::map<std::filesystem::path, Shard> open_files;
  index.get_root()["weight_map"].for_each_member(
      [&](const std::string& tensor, const JsonField& entry) {
        const std::filesystem::path name = get_shard_name(entry);
        Shard& shard = open_files[name];
        if (!shard) shard = add_shard(index_path.parent_path() / name, shard_map);
        if (!shard->contains(tensor)) entry.reject("that shard has no such tensor");
      });
  return shard_map;
}

inline ShardMap open_shards(const std::filesystem::path& directory) {
  // transformers would apply the adapter, so the weights alone are another model.
  if (is_present(directory / "adapter_config.json")) {
    fail(directory.string(), ": has a PEFT adapter (adapter_config.json), which msgla does not ",
         "apply; save the result of merge_and_unload() to a new directory, or move the adapter's ",
         "files away to use the base weights");
  }
  if (const auto path = directory / "model.safetensors"; is_present(path)) {
    ShardMap shard_map;
    add_shard(path, shard_map);
    return shard_map;
  }
  if (const auto index = directory / "model.safetensors.index.json"; is_present(index)) {
    return open_indexed_shards(index);
  }
  for (const char* pickle : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (is_present(directory / pickle)) {
      fail(directory.string(), ": has its weights only as a PyTorch pickle (", pickle,
           "); convert it to safetensors");
    }
  }
  fail(directory.string(), ": has neither model.safetensors nor model.safetensors.index.json");
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
