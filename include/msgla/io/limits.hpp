// Bounds on what a file can make the readers allocate or do. Real files stay far below them.
#pragma once

#include <cstddef>
#include <string_view>

#include "msgla/core/error.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

/// For any JSON text. It is also the safetensors format's own bound on a header.
inline constexpr std::size_t max_json_bytes = 100'000'000;
inline constexpr std::size_t max_json_value_count = 4'000'000;
inline constexpr std::size_t max_json_depth = 64;

/// Line breaks and tabs with no string or number between them. The parser would quote them all in
/// a syntax error, at about 30 bytes of memory each.
inline constexpr std::size_t max_json_control_characters = 1'000'000;

/// For one file, and for all the shards of a checkpoint together.
inline constexpr std::size_t max_tensor_count = 100'000;

/// For a token's text. The encoding time per byte grows with the longest token.
inline constexpr std::size_t max_token_bytes = 1024;

inline void check_tensor_count(std::string_view source_name, std::size_t count) {
  if (count > max_tensor_count) fail(source_name, ": has more than ", max_tensor_count, " tensors");
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
