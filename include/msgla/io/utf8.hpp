// Splits UTF-8 text, which may be invalid or truncated, into characters.
#pragma once

#include <bit>
#include <cstddef>
#include <string_view>

#include "msgla/core/integer.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

struct Utf8Character {
  enum class Status { valid, invalid, incomplete };
  Status status;
  std::size_t size;  // bytes; if not valid, those before the error, and at least one
};

/// `text` must not be empty.
inline Utf8Character parse_first_character(std::string_view text) {
  using Status = Utf8Character::Status;
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {Status::valid, 1};
  if (lead < 0xc2 || lead > 0xf4) return {Status::invalid, 1};
  const std::size_t size = to_size(std::countl_one(lead));

  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  unsigned char min_byte = 0x80;
  unsigned char max_byte = 0xbf;
  if (lead == 0xe0) min_byte = 0xa0;
  if (lead == 0xed) max_byte = 0x9f;
  if (lead == 0xf0) min_byte = 0x90;
  if (lead == 0xf4) max_byte = 0x8f;
  for (std::size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {Status::incomplete, i};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < min_byte || byte > max_byte) return {Status::invalid, i};
    min_byte = 0x80;
    max_byte = 0xbf;
  }
  return {Status::valid, size};
}

/// One past the last code point.
inline constexpr std::size_t invalid_code_point = 0x110000;

struct CodePoint {
  std::size_t value;  // invalid_code_point if the character is not valid
  std::size_t size;
};

/// As `parse_first_character`, with a fast path for the common characters of each size.
inline CodePoint decode_first_character(std::string_view text) {
  const auto get_byte = [&](std::size_t i) -> std::size_t {
    return static_cast<unsigned char>(text[i]);
  };
  const auto get_bits = [&](std::size_t i) { return get_byte(i) ^ 0x80U; };  // of a continuation
  const std::size_t lead = get_byte(0);
  if (lead < 0x80) return {lead, 1};
  if (lead >= 0xc2 && lead < 0xe0 && text.size() >= 2 && get_bits(1) < 64) {
    return {(lead - 0xc0) << 6U | get_bits(1), 2};
  }
  if (lead > 0xe0 && lead < 0xed && text.size() >= 3 && (get_bits(1) | get_bits(2)) < 64) {
    return {(lead - 0xe0) << 12U | get_bits(1) << 6U | get_bits(2), 3};
  }
  const auto [status, size] = parse_first_character(text);
  if (status != Utf8Character::Status::valid) return {invalid_code_point, size};
  std::size_t value = lead & 0x7fU >> size;
  for (std::size_t i = 1; i < size; ++i) value = value << 6U | get_bits(i);
  return {value, size};
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
