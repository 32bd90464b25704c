// Unicode Normalization Form C, with utf8proc.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "msgla/io/utf8.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

inline void append_utf8(int code_point, std::string& out) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = static_cast<std::size_t>(utf8proc_encode_char(code_point, bytes.data()));
  out.append(reinterpret_cast<const char*>(bytes.data()), size);
}

/// The steps of utf8proc_map, which cannot be used as a whole: it rejects invalid UTF-8, and sorts
/// a run of combining marks in quadratic time.
class NfcBuffer {
 public:
  /// Appends the canonical decomposition of one valid UTF-8 `character`.
  void push(std::string_view character) {
    utf8proc_int32_t code_point = 0;
    utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(character.data()),
                     std::ssize(character), &code_point);
    std::array<utf8proc_int32_t, max_decomposition_size> parts{};
    const auto part_count = utf8proc_decompose_char(code_point, parts.data(), std::ssize(parts),
                                                    UTF8PROC_DECOMPOSE, nullptr);
    code_points_.insert(code_points_.end(), parts.begin(), parts.begin() + part_count);
  }

  /// Appends the composed characters to `out`, and empties the buffer.
  void flush(std::string& out) {
    const auto is_starter = [](utf8proc_int32_t c) { return get_combining_class(c) == 0; };
    for (auto end = code_points_.begin(); end != code_points_.end();) {
      const auto begin = std::find_if_not(end, code_points_.end(), is_starter);
      end = std::find_if(begin, code_points_.end(), is_starter);
      if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, get_combining_class);
    }
    const auto count = utf8proc_normalize_utf32(code_points_.data(), std::ssize(code_points_),
                                                static_cast<utf8proc_option_t>(compose_options));
    for (const auto code_point : std::span(code_points_).first(static_cast<std::size_t>(count))) {
      append_utf8(code_point, out);
    }
    code_points_.clear();
  }

 private:
  static constexpr std::size_t max_decomposition_size = 4;  // code points; see UAX #15
  static constexpr int compose_options = UTF8PROC_COMPOSE | UTF8PROC_STABLE;

  static int get_combining_class(utf8proc_int32_t code_point) {
    return utf8proc_get_property(code_point)->combining_class;
  }

  std::vector<utf8proc_int32_t> code_points_;
};

/// By code point of the first plane, whether the character is its own NFC, and never composes with
/// an earlier one, as only marks and Hangul jamo do.
inline std::bitset<0x10000> find_stable_characters() {
  std::bitset<0x10000> is_stable;
  NfcBuffer buffer;
  for (int code_point = 0; code_point < 0x10000; ++code_point) {
    const bool is_jamo = code_point >= 0x1100 && code_point < 0x1200;
    const bool is_mark = utf8proc_category_string(code_point)[0] == 'M';
    if (is_jamo || is_mark || !utf8proc_codepoint_valid(code_point)) continue;
    std::string character;
    append_utf8(code_point, character);
    std::string normalized;
    buffer.push(character);
    buffer.flush(normalized);
    is_stable[static_cast<std::size_t>(code_point)] = normalized == character;
  }
  return is_stable;
}

/// The size of a prefix of `text` that NFC does not change, whatever follows: the initial run of
/// stable characters, except for its last. It is nullopt if that run is empty.
inline std::optional<std::size_t> count_final_bytes(std::string_view text) {
  static const std::bitset<0x10000> is_stable = find_stable_characters();
  std::size_t last = 0;
  std::size_t end = 0;
  while (end < text.size()) {
    std::uint64_t bytes = 0;
    if (end + sizeof bytes <= text.size()) {
      std::memcpy(&bytes, text.data() + end, sizeof bytes);
      if ((bytes & 0x8080808080808080) == 0) {  // all ASCII
        end += sizeof bytes;
        last = end - 1;
        continue;
      }
    }
    const auto [code_point, size] = decode_first_character({text.data() + end, text.size() - end});
    if (code_point >= is_stable.size() || !is_stable[code_point]) break;
    last = std::exchange(end, end + size);
  }
  return end > 0 ? std::optional(last) : std::nullopt;
}

/// Copies invalid UTF-8 unchanged.
inline std::string normalize_nfc(std::string_view text) {
  std::string normalized;
  normalized.reserve(text.size());
  NfcBuffer buffer;
  while (!text.empty()) {
    if (const auto count = count_final_bytes(text)) {
      buffer.flush(normalized);
      normalized += text.substr(0, *count);
      text.remove_prefix(*count);
    }
    const auto [status, size] = parse_first_character(text);
    const std::string_view character = text.substr(0, size);
    text.remove_prefix(size);
    // utf8proc 2.8 would drop U+11A7 after a Hangul syllable.
    if (status != Utf8Character::Status::valid || character == "\u11a7") {
      buffer.flush(normalized);
      normalized += character;
    } else {
      buffer.push(character);
    }
  }
  buffer.flush(normalized);
  return normalized;
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
