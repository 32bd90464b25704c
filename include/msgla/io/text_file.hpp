// Reads UTF-8 text files, and rejects binary files by their content.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "msgla/core/error.hpp"
#include "msgla/io/file.hpp"
#include "msgla/io/file_signature.hpp"
#include "msgla/io/input_file.hpp"
#include "msgla/io/utf8.hpp"

namespace msgla::inline MSGLA_ABI {
namespace detail::io {

inline void check_is_text(std::string_view name, std::string_view prefix) {
  reject_container_format(name, prefix);
  reject_utf16(name, prefix);
  if (prefix.starts_with(npy_magic)) {
    fail(name, ": is a NumPy array, not text; a file of token ids needs the extension .npy");
  }
  // Compressed data and token ids have at least one NUL in 256 bytes; a text may have a stray one.
  const auto nul_count = static_cast<std::size_t>(std::ranges::count(prefix, '\0'));
  if (nul_count > 1 + prefix.size() / 1024) {
    fail(name, ": is not UTF-8 text: ", nul_count, " of its first ", prefix.size(),
         " bytes are NUL; a file of token ids needs the extension .bin or .npy");
  }
}

}  // namespace detail::io

/// Calls `visit` with consecutive blocks of about 1 MiB, each of which ends at a line end if it has
/// one. The last may be empty. The file may be a pipe.
template <std::invocable<std::string_view> Visit>
void for_each_text_block(const std::filesystem::path& path, Visit visit) {
  namespace io = detail::io;
  constexpr std::size_t read_size = std::size_t{1} << 20U;
  const io::File file(path);
  std::string buffer = io::read_bytes(file, read_size);
  io::check_is_text(path.string(), std::string_view(buffer).substr(0, io::format_sample_size));
  for (std::size_t size = buffer.size(); size == read_size;) {
    const std::size_t line_end = buffer.rfind('\n');
    const std::size_t block_size = line_end == std::string::npos ? buffer.size() : line_end + 1;
    visit(std::string_view(buffer).substr(0, block_size));
    const std::string next_bytes = io::read_bytes(file, read_size);
    size = next_bytes.size();
    buffer.erase(0, block_size).append(next_bytes);
  }
  visit(std::string_view(buffer));
}

/// Returns the text without its byte-order mark. The file may be a pipe.
[[nodiscard]] inline std::string read_text_file(const std::filesystem::path& path) {
  std::string text;
  for_each_text_block(path, [&](std::string_view block) { text += block; });
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  return text;
}

/// Returns `text` without a final UTF-8 character whose last bytes are missing.
[[nodiscard]] inline std::string_view trim_incomplete_character(std::string_view text) {
  using Status = detail::io::Utf8Character::Status;
  for (std::size_t offset = 0; offset < text.size();) {
    const auto [status, size] = detail::io::parse_first_character(text.substr(offset));
    if (status == Status::incomplete) return text.substr(0, offset);
    offset += size;
  }
  return text;
}

}  // namespace msgla::inline MSGLA_ABI
