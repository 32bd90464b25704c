// The operations of byte-level tokenizers that need Unicode libraries. They are called through a
// pointer, so that only programs that include <msgla/byte_level_bpe.hpp> depend on those libraries.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "msgla/core/abi.hpp"

namespace msgla::common_detail {

/// \p{L}, \p{M}, \p{N}, \s, or none of them.
enum class CharacterClass : std::uint8_t {
  invalid = 0,
  letter = 1,
  mark = 2,
  number = 4,
  whitespace = 8,
  other = 16
};

using NormalizeFunction = std::string (*)(std::string_view text);

struct UnicodeSupport {
  std::span<const CharacterClass> (*get_character_classes)();  // to invalid_code_point
  NormalizeFunction normalize_nfc;
};

/// Set during static initialization by <msgla/byte_level_bpe.hpp>.
inline const UnicodeSupport* unicode_support = nullptr;

}  // namespace msgla::common_detail
