// Determines how a file stores token ids: as a NumPy array, after llm.c's header, or without one.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "msgla/core/error.hpp"
#include "msgla/core/integer.hpp"
#include "msgla/io/file_signature.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

struct TokenLayout {
  std::uint64_t header_size = 0;  // bytes
  std::uint64_t token_count = 0;
  std::size_t id_size = 1;  // bytes
  bool is_signed = false;
  bool is_big_endian = false;
};

inline std::string get_lowercase_extension(const std::filesystem::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return extension;
}

/// The header of a .npy file of version 1 to 3: a Python dict such as
/// {'descr': '<u2', 'fortran_order': False, 'shape': (4, 1024), }.
class NpyHeader {
 public:
  /// Refers to both arguments. `prefix` is the start of the file `name`.
  NpyHeader(std::string_view name, std::string_view prefix) : name_(name) {
    constexpr std::size_t length_offset = 8;  // after the magic number and the version
    if (prefix.size() < length_offset + 4) reject_as_corrupt();
    const int version = static_cast<unsigned char>(prefix[npy_magic.size()]);
    if (version < 1 || version > 3) fail(name, ": has .npy version ", version, ", not 1, 2 or 3");
    const std::size_t length_size = version == 1 ? 2 : 4;
    std::uint32_t length = 0;
    std::memcpy(&length, &prefix[length_offset], length_size);
    dictionary_ = prefix.substr(length_offset + length_size, length);
    if (dictionary_.size() != length) reject_as_corrupt();
    size_ = length_offset + length_size + length;
  }

  /// An array of several dimensions is flattened in row-major order.
  [[nodiscard]] TokenLayout parse_layout() const {
    const std::string_view value = find_value("'descr':");
    const std::string_view dtype = value.substr(0, value.find(','));  // with its quotes
    const auto is_one_of = [&](std::size_t index, std::string_view characters) {
      return characters.find(dtype[index]) != std::string_view::npos;
    };
    if (dtype.size() != 5 || !is_one_of(1, "<>|=") || !is_one_of(2, "iu") ||
        !is_one_of(3, "1248")) {
      fail(name_, ": has dtype ", dtype, ", but token ids must be integers");
    }
    return {.header_size = size_,
            .token_count = parse_element_count(),
            .id_size = static_cast<std::size_t>(dtype[3] - '0'),
            .is_signed = dtype[2] == 'i',
            .is_big_endian = dtype[1] == '>'};
  }

 private:
  [[nodiscard]] std::uint64_t parse_element_count() const {
    std::string_view shape = find_value("'shape':");
    std::uint64_t element_count = 1;
    std::uint64_t max_extent = 1;
    for (shape = skip_characters(shape, "( "); !shape.starts_with(')');
         shape = skip_characters(shape, ", ")) {
      std::uint64_t extent = 0;
      const auto [end, error] = std::from_chars(shape.data(), shape.data() + shape.size(), extent);
      if (error != std::errc{} || __builtin_mul_overflow(element_count, extent, &element_count)) {
        reject_as_corrupt();
      }
      max_extent = std::max(max_extent, extent);
      shape.remove_prefix(to_size(end - shape.data()));
    }
    if (element_count > max_extent && find_value("'fortran_order':").starts_with("True")) {
      fail(name_, ": is in Fortran order; save numpy.ascontiguousarray of it");
    }
    return element_count;
  }

  /// The rest of the dictionary, from the value of `key` on.
  [[nodiscard]] std::string_view find_value(std::string_view key) const {
    const std::size_t offset = dictionary_.find(key);
    if (offset == std::string_view::npos) reject_as_corrupt();
    return skip_characters(dictionary_.substr(offset + key.size()), " ");
  }

  static std::string_view skip_characters(std::string_view text, std::string_view characters) {
    return text.substr(std::min(text.find_first_not_of(characters), text.size()));
  }

  [[noreturn]] void reject_as_corrupt() const {
    fail(name_, ": has a corrupt or truncated .npy header");
  }

  std::string_view name_;
  std::string_view dictionary_;
  std::size_t size_ = 0;
};

/// llm.c's header is 256 int32 values, of which the first three are a magic number, a version and
/// the token count. The magic number gives the id size.
inline std::optional<TokenLayout> parse_llmc_header(std::string_view prefix) {
  constexpr std::size_t header_size = 1024;
  constexpr std::uint32_t uint16_magic = 20240520;
  constexpr std::uint32_t uint32_magic = 20240801;
  std::array<std::uint32_t, 3> words{};
  if (prefix.size() < sizeof words) return std::nullopt;
  std::memcpy(words.data(), prefix.data(), sizeof words);
  if (words[0] != uint16_magic && words[0] != uint32_magic) return std::nullopt;
  return TokenLayout{header_size, words[2], words[0] == uint16_magic ? 2U : 4U};
}

/// Without a header, wider ids or a text could pass for ids of `id_size` bytes, all in range.
inline void check_headerless_ids(std::string_view name, std::string_view prefix,
                                 std::size_t id_size) {
  const auto is_control_character = [](unsigned char byte) {
    return byte < ' ' && byte != '\t' && byte != '\n' && byte != '\r';
  };
  if (prefix.size() >= 64 && std::ranges::none_of(prefix, is_control_character)) {
    fail(name, ": holds text, but a .bin file must hold token ids; give it another extension");
  }
  // The upper half of a wider id is 0, so every second element would be.
  std::array<std::size_t, 2> nonzero_counts{};
  for (std::size_t i = 0; i < prefix.size() / id_size; ++i) {
    if (prefix.substr(i * id_size, id_size).find_first_not_of('\0') != std::string_view::npos) {
      ++nonzero_counts[i % 2];
    }
  }
  const auto [min_count, max_count] = std::ranges::minmax(nonzero_counts);
  if (max_count > 4 * min_count + 1) {
    fail(name, ": holds ids wider than the uint", 8 * id_size,
         " of this vocabulary (every second one is 0); save them as that type, or as .npy");
  }
}

inline TokenLayout read_token_layout(const std::filesystem::path& path, std::uint64_t file_size,
                                     int vocab_size) {
  const std::string name = path.string();
  const std::string prefix = read_bytes(File(path), format_sample_size);
  reject_container_format(name, prefix);
  const bool is_npy = prefix.starts_with(npy_magic);
  if (!is_npy && get_lowercase_extension(path) == ".npy") {
    fail(name, ": has no .npy header; raw token ids need the extension .bin");
  }
  if (const auto layout = is_npy ? NpyHeader(name, prefix).parse_layout()  //
                                 : parse_llmc_header(prefix)) {
    const std::uint64_t data_size = file_size - std::min(file_size, layout->header_size);
    if (data_size % layout->id_size != 0 || data_size / layout->id_size != layout->token_count) {
      fail(name, ": its header declares ", layout->token_count, " ids of ", layout->id_size,
           " bytes, but ", data_size, " bytes follow");
    }
    return *layout;
  }
  const std::size_t id_size = vocab_size - 1 > std::numeric_limits<std::uint16_t>::max() ? 4 : 2;
  check_headerless_ids(name, prefix, id_size);
  if (file_size % id_size != 0) {
    fail(name, ": has ", file_size, " bytes, not a multiple of the id size of ", id_size);
  }
  return {.token_count = file_size / id_size, .id_size = id_size};
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
