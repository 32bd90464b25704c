// Lets Tokenizer read byte-level BPE, as of GPT-2, Llama 3 and Qwen. Include it in any one source
// file of a program, and link msgla::byte_level_bpe, which is PCRE2 and utf8proc.
#pragma once

#include "msgla/core/push_macros.inc"

#include "msgla/io/character_classes.hpp"
#include "msgla/io/nfc.hpp"
#include "msgla/io/unicode_support.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

inline constexpr UnicodeSupport linked_unicode_support{get_character_classes, normalize_nfc};

inline const bool is_unicode_support_registered = []() noexcept {
  unicode_support = &linked_unicode_support;
  return true;
}();

}  // namespace msgla::inline MSGLA_ABI::detail::io

#include "msgla/core/pop_macros.inc"
