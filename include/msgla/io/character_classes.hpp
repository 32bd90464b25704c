// Evaluates the character classes of the pre-tokenizers' regexes, with PCRE2.
#pragma once

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>
#include <utf8proc.h>

#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "msgla/core/error.hpp"
#include "msgla/io/nfc.hpp"
#include "msgla/io/unicode_support.hpp"
#include "msgla/io/utf8.hpp"

static_assert(PCRE2_MAJOR * 100 + PCRE2_MINOR >= 1040, "\\p{White_Space} needs PCRE2 10.40");

namespace msgla::inline MSGLA_ABI::detail::io {

/// Calls visit(match, index of the last group that matched) for each match in the valid UTF-8
/// `text`. `pattern` must not match an empty string.
template <class Visit>
void for_each_regex_match(std::string_view pattern, std::string_view text, Visit visit) {
  int result = 0;
  std::size_t error_offset = 0;
  const std::unique_ptr<pcre2_code_8, void (*)(pcre2_code_8*)> code(
      pcre2_compile_8(reinterpret_cast<PCRE2_SPTR8>(pattern.data()), pattern.size(),
                      PCRE2_UTF | PCRE2_UCP, &result, &error_offset, nullptr),
      pcre2_code_free_8);
  if (!code) fail("pcre2_compile failed with error ", result, " on ", pattern);
  pcre2_jit_compile_8(code.get(), PCRE2_JIT_COMPLETE);  // pcre2_match also works if this fails
  const std::unique_ptr<pcre2_match_data_8, void (*)(pcre2_match_data_8*)> match(
      pcre2_match_data_create_from_pattern_8(code.get(), nullptr), pcre2_match_data_free_8);
  if (!match) throw std::bad_alloc();
  const std::size_t* const range = pcre2_get_ovector_pointer_8(match.get());  // begin, end
  for (std::size_t offset = 0;; offset = range[1]) {
    result = pcre2_match_8(code.get(), reinterpret_cast<PCRE2_SPTR8>(text.data()), text.size(),
                           offset, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) return;
    if (result < 0) fail("pcre2_match failed with error ", result, " at byte ", offset);
    visit(text.substr(range[0], range[1] - range[0]), result - 1);
  }
}

inline std::vector<CharacterClass> compute_character_classes() {
  std::string characters;
  for (int code_point = 0; code_point < int{invalid_code_point}; ++code_point) {
    if (utf8proc_codepoint_valid(code_point)) append_utf8(code_point, characters);
  }
  // In `tokenizers`, \s is the White_Space property. PCRE2's also matches U+180E.
  constexpr std::string_view pattern = R"((\p{L}+)|(\p{M}+)|(\p{N}+)|(\p{White_Space}+))";
  using enum CharacterClass;
  std::vector classes(invalid_code_point + 1, other);
  classes.back() = invalid;
  for_each_regex_match(pattern, characters, [&](std::string_view run, int group) {
    while (!run.empty()) {
      const auto [code_point, size] = decode_first_character(run);
      classes[code_point] =
          std::array{letter, mark, number, whitespace}[static_cast<std::size_t>(group - 1)];
      run.remove_prefix(size);
    }
  });
  return classes;
}

inline std::span<const CharacterClass> get_character_classes() {
  static const std::vector<CharacterClass> classes = compute_character_classes();
  return classes;
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
