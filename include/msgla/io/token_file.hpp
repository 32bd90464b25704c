// Random access to a file of token ids, which may be larger than memory.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <span>
#include <string>
#include <system_error>
#include <type_traits>
#include <utility>
#include <vector>

#include "msgla/core/error.hpp"
#include "msgla/core/integer.hpp"
#include "msgla/core/token.hpp"
#include "msgla/io/file.hpp"
#include "msgla/io/token_layout.hpp"

namespace msgla::inline MSGLA_ABI {

/// A file of token ids. It holds no file descriptor between reads, so any number of them may exist.
class TokenFile {
 public:
  /// Whether `path` ends in .bin or .npy, in any letter case.
  [[nodiscard]] static bool has_token_extension(const std::filesystem::path& path) {
    const std::string extension = detail::io::get_lowercase_extension(path);
    return extension == ".bin" || extension == ".npy";
  }

  /// Opens a .npy array of integers, a data file of llm.c, or little-endian ids without a header:
  /// uint16, or uint32 if `vocab_size` is above 65,536.
  TokenFile(const std::filesystem::path& path, int vocab_size)
      : TokenFile(path, vocab_size,
                  detail::io::read_token_layout(path, get_size(path), vocab_size)) {}

  /// Opens any file with each byte as one token.
  [[nodiscard]] static TokenFile open_bytes(const std::filesystem::path& path) {
    return {path, 256, {.token_count = get_size(path)}};
  }

  [[nodiscard]] std::uint64_t size() const { return layout_.token_count; }

  /// Fills `tokens` from the index `first` on. It fails if an id is outside the vocabulary, or if
  /// the file has been modified since construction.
  void read(std::uint64_t first, std::span<Token> tokens) const {
    if (first > size() || tokens.size() > size() - first) {
      detail::fail(path_.string(), ": has ", size(), " tokens, too few to read ", tokens.size(),
                   " from index ", first);
    }
    const detail::io::File file(path_);
    file.seek(layout_.header_size + first * layout_.id_size);
    std::string bytes = detail::io::read_bytes(file, tokens.size() * layout_.id_size);
    if (bytes.size() != tokens.size() * layout_.id_size ||
        get_modification_time(path_) != modification_time_) {
      detail::fail(path_.string(), ": was modified while it was in use");
    }
    switch (layout_.id_size) {
      case 1:
        decode_ids<std::uint8_t>(bytes, first, tokens);
        break;
      case 2:
        decode_ids<std::uint16_t>(bytes, first, tokens);
        break;
      case 4:
        decode_ids<std::uint32_t>(bytes, first, tokens);
        break;
      default:
        decode_ids<std::uint64_t>(bytes, first, tokens);
        break;
    }
  }

  /// Calls `visit` with all tokens in order, about a million at a time.
  template <std::invocable<std::span<const Token>> Visit>
  void for_each_block(Visit visit) const {
    constexpr std::uint64_t block_size = std::uint64_t{1} << 20U;
    std::vector<Token> block;
    for (std::uint64_t first = 0; first < size(); first += block_size) {
      block.resize(detail::to_size(std::min(block_size, size() - first)));
      read(first, block);
      visit(std::span<const Token>(block));
    }
  }

 private:
  TokenFile(std::filesystem::path path, int vocab_size, const detail::io::TokenLayout& layout)
      : path_(std::move(path)),
        vocab_size_(vocab_size),
        layout_(layout),
        modification_time_(get_modification_time(path_)) {}

  static std::uint64_t get_size(const std::filesystem::path& path) {
    std::error_code error;
    const std::uint64_t size = std::filesystem::file_size(path, error);
    if (error) detail::fail(path.string(), ": cannot be read: ", error.message());
    return size;
  }

  static std::filesystem::file_time_type get_modification_time(const std::filesystem::path& path) {
    std::error_code ignored;  // an error gives the minimum time, which differs from a valid one
    return std::filesystem::last_write_time(path, ignored);
  }

  template <std::unsigned_integral Id>
  void decode_ids(std::span<char> bytes, std::uint64_t first, std::span<Token> tokens) const {
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      const std::span<char> id_bytes = bytes.subspan(i * sizeof(Id), sizeof(Id));
      if (layout_.is_big_endian) std::ranges::reverse(id_bytes);
      Id id = 0;
      std::memcpy(&id, id_bytes.data(), sizeof id);
      const auto signed_id = static_cast<std::make_signed_t<Id>>(id);
      if (layout_.is_signed && signed_id < 0) reject_id(signed_id, first + i);
      if (std::cmp_greater_equal(id, vocab_size_)) reject_id(id, first + i);
      tokens[i] = static_cast<Token>(id);
    }
  }

  [[noreturn]] void reject_id(std::integral auto id, std::uint64_t position) const {
    detail::fail(path_.string(), ": token ", id, " at position ", position,
                 " is outside the vocabulary of ", vocab_size_, "; the ids were read as ",
                 layout_.is_signed ? "int" : "uint", 8 * layout_.id_size);
  }

  std::filesystem::path path_;
  int vocab_size_;
  detail::io::TokenLayout layout_;
  std::filesystem::file_time_type modification_time_;
};

}  // namespace msgla::inline MSGLA_ABI
