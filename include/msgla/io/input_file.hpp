// Reads byte ranges of a file. Errors include its path.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <ios>
#include <span>
#include <streambuf>
#include <string>
#include <string_view>
#include <system_error>

#include "msgla/core/error.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

/// Also true for a broken symbolic link, so that opening it reports the error.
inline bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path) : name_(path.string()) {
    std::error_code error;
    size_ = std::filesystem::file_size(path, error);
    if (error) fail(name_, ": cannot be read: ", error.message());
    stream_.open(path, std::ios::binary);
    if (!stream_) fail(name_, ": cannot be opened; check its permissions");
  }

  [[nodiscard]] const std::string& get_name() const { return name_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] std::streambuf& get_buffer() { return *stream_.rdbuf(); }

  void read(std::uint64_t offset, std::span<std::byte> out) {
    stream_.seekg(static_cast<std::streamoff>(offset));
    stream_.read(reinterpret_cast<char*>(out.data()), static_cast<std::streamsize>(out.size()));
    if (!stream_) {
      fail(name_, ": is truncated: reading up to byte ", offset + out.size(), " failed");
    }
  }

  [[nodiscard]] std::string read_text(std::uint64_t offset, std::size_t length) {
    std::string text(length, '\0');
    // Not deduced: nvcc would then spell this type with a built-in trait, which GCC 13 rejects in
    // the signature of any later function template.
    read(offset, std::as_writable_bytes(std::span<char>(text)));
    return text;
  }

  /// The first bytes, enough to identify the file's format.
  [[nodiscard]] std::string read_prefix() {
    return read_text(0, static_cast<std::size_t>(std::min<std::uint64_t>(size_, 64)));
  }

 private:
  std::string name_;
  std::uint64_t size_ = 0;
  std::ifstream stream_;
};

/// A clone made without Git LFS has a few lines of text in place of each large file.
inline void reject_lfs_pointer(InputFile& file) {
  if (file.read_prefix().starts_with("version https://git-lfs")) {
    fail(file.get_name(), ": is a Git LFS pointer, not the file itself; run `git lfs pull`");
  }
}

/// Windows PowerShell writes redirected output as UTF-16, with a byte-order mark.
inline void reject_utf16(std::string_view name, std::string_view prefix) {
  if (prefix.starts_with("\xff\xfe") || prefix.starts_with("\xfe\xff")) {
    fail(name, ": is UTF-16; save it as UTF-8");
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
