// Determines the weight format of a checkpoint from its safetensors headers.
#pragma once

#include <filesystem>

#include "msgla/core/weight_format.hpp"
#include "msgla/io/packed_file.hpp"
#include "msgla/io/shards.hpp"

namespace msgla::inline MSGLA_ABI {

/// Returns the smallest format that represents the weights of `directory` exactly: that of a packed
/// directory, bf16 if all tensors are BF16, and otherwise f32.
[[nodiscard]] inline WeightFormat read_weight_format(const std::filesystem::path& directory) {
  using enum WeightFormat;
  for (const auto& [name, shard] : detail::io::open_shards(directory)) {
    if (detail::io::is_packed(*shard)) {
      for (const WeightFormat format : {f32, bf16, int8, int4}) {
        if (shard->metadata("weights") == get_format_name(format)) return format;
      }
      detail::fail(shard->path().string(), ": has the weight format `", shard->metadata("weights"),
                   "`, not f32, bf16, int8 or int4");
    }
    if (shard->dtype(name) != "BF16") return f32;
  }
  return bf16;
}

}  // namespace msgla::inline MSGLA_ABI
