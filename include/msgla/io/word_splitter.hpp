// Matches the pre-tokenizers' regexes. A regex engine's cost per match would be most of the time
// of encoding, so each is written out here; the tests compare them with PCRE2.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "msgla/core/portability.hpp"
#include "msgla/io/unicode_support.hpp"
#include "msgla/io/utf8.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

inline constexpr std::size_t max_word_batch_size = 64;

/// Indexes `split_regexes`.
enum class SplitPattern { gpt2, llama3, qwen2, qwen3_5, digit, digits };

inline constexpr auto split_regexes = std::to_array<std::string_view>(
    {R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     R"(\p{N})", R"(\p{N}+)"});

/// A word is a match, a gap between matches, or an invalid UTF-8 character, which to its neighbors
/// is the end of the text. Splitting a text takes linear time.
class WordSplitter {
 public:
  WordSplitter(SplitPattern pattern, std::span<const CharacterClass> classes)
      : classes_(classes.data()),
        pattern_(pattern),
        letters_(pattern == SplitPattern::qwen3_5 ? letter | mark : letter),
        symbols_((other | mark) & ~letters_) {}

  /// Writes the sizes of the first words of `text`, and returns those that it wrote.
  [[nodiscard]] std::span<std::size_t> split(std::string_view text,
                                             std::span<std::size_t> sizes) const {
    if (pattern_ == SplitPattern::gpt2) return split_with<&WordSplitter::match_gpt2>(text, sizes);
    if (pattern_ < SplitPattern::digit) return split_with<&WordSplitter::match_llama>(text, sizes);
    return split_with<&WordSplitter::match_digits>(text, sizes);
  }

 private:
  using ClassSet = unsigned;
  static constexpr auto letter = static_cast<ClassSet>(CharacterClass::letter);
  static constexpr auto mark = static_cast<ClassSet>(CharacterClass::mark);
  static constexpr auto number = static_cast<ClassSet>(CharacterClass::number);
  static constexpr auto whitespace = static_cast<ClassSet>(CharacterClass::whitespace);
  static constexpr auto other = static_cast<ClassSet>(CharacterClass::other);

  struct Character {
    ClassSet classes;  // 0 if it is invalid, or at the end of the text
    std::size_t size;
  };

  template <auto Match>
  [[nodiscard]] MSGLA_NOINLINE MSGLA_FLATTEN std::span<std::size_t> split_with(
      std::string_view text, std::span<std::size_t> sizes) const {
    const WordSplitter splitter = *this;  // which no store to `sizes` can alias
    std::size_t count = 0;
    for (; count < sizes.size() && !text.empty(); ++count) {
      const Character first = splitter.read_character(text, 0);
      const std::size_t size = first.classes == 0 ? first.size : (splitter.*Match)(text, first);
      text.remove_prefix(sizes[count] = size);
    }
    return sizes.first(count);
  }

  static bool is_line_end(char byte) { return byte == '\r' || byte == '\n'; }

  [[nodiscard]] Character read_character(std::string_view text, std::size_t offset) const {
    if (offset == text.size()) return {0, 0};
    const auto [code_point, size] =
        decode_first_character({text.data() + offset, text.size() - offset});
    return {static_cast<ClassSet>(classes_[code_point]), size};
  }

  /// Returns the offset of the first character from `offset` on that is not in `classes`.
  [[nodiscard]] std::size_t skip_run(std::string_view text, std::size_t offset,
                                     ClassSet classes) const {
    for (;;) {
      const Character character = read_character(text, offset);
      if ((character.classes & classes) == 0) return offset;
      offset += character.size;
    }
  }

  /// Tests eight ASCII letters at once, so that a word's length causes no branch misprediction.
  [[nodiscard]] std::size_t skip_letters(std::string_view text, std::size_t offset) const {
    static_assert(std::endian::native == std::endian::little);
    constexpr std::uint64_t ones = 0x0101010101010101;
    for (std::uint64_t bytes = 0; offset + sizeof bytes <= text.size(); offset += sizeof bytes) {
      std::memcpy(&bytes, text.data() + offset, sizeof bytes);
      const std::uint64_t lowercase = (bytes | 0x20 * ones) & 0x7f * ones;
      const std::uint64_t is_from_a = lowercase + (0x80 - 'a') * ones;  // in each byte's top bit
      const std::uint64_t is_past_z = lowercase + (0x7f - 'z') * ones;
      if (const std::uint64_t is_other = (~is_from_a | is_past_z | bytes) & 0x80 * ones) {
        offset += static_cast<std::size_t>(std::countr_zero(is_other)) / 8;
        if (static_cast<unsigned char>(text[offset]) < 0x80) return offset;
        break;
      }
    }
    return skip_run(text, offset, letters_);
  }

  /// 's|'t|'re|'ve|'m|'ll|'d, or else 0.
  [[nodiscard]] std::size_t match_contraction(std::string_view text) const {
    if (text[0] != '\'') return 0;
    const bool ignores_case = pattern_ != SplitPattern::gpt2;
    if (ignores_case && text.starts_with("'\u017f")) return 3;  // the long s
    const auto get_letter = [&](std::size_t i) {
      return i < text.size() ? text[i] | (ignores_case ? 0x20 : 0) : 0;
    };
    const int first = get_letter(1);
    if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
    if (first == 'r' || first == 'v') return get_letter(2) == 'e' ? 3 : 0;
    return first == 'l' && get_letter(2) == 'l' ? 3 : 0;
  }

  /// \s+(?!\S)|\s+, for a run of whitespace from 0 to `end`.
  [[nodiscard]] std::size_t match_whitespace(std::string_view text, std::size_t end) const {
    if (read_character(text, end).classes == 0) return end;
    std::size_t last = end - 1;
    while ((static_cast<unsigned char>(text[last]) & 0xc0U) == 0x80) --last;
    return last > 0 ? last : end;
  }

  [[nodiscard]] std::size_t match_gpt2(std::string_view text, Character first) const {
    if (const std::size_t size = match_contraction(text)) return size;
    const std::size_t start = text[0] == ' ' ? 1 : 0;
    const ClassSet classes = read_character(text, start).classes;
    if (classes == letter) return skip_letters(text, start);
    if ((classes & symbols_) != 0) return skip_run(text, start, symbols_);
    if (classes == number) return skip_run(text, start, number);
    return match_whitespace(text, skip_run(text, first.size, whitespace));
  }

  /// Llama 3 and both Qwens.
  [[nodiscard]] std::size_t match_llama(std::string_view text, Character first) const {
    if (const std::size_t size = match_contraction(text)) return size;
    const ClassSet second = read_character(text, first.size).classes;
    if (first.classes == number) {
      if (pattern_ != SplitPattern::llama3 || second != number) return first.size;
      const std::size_t end = first.size + read_character(text, first.size).size;
      const Character third = read_character(text, end);
      return third.classes == number ? end + third.size : end;
    }
    if (((first.classes | second) & letters_) != 0 && !is_line_end(text[0])) {
      return skip_letters(text, first.size);
    }
    if (((text[0] == ' ' ? second : first.classes) & symbols_) != 0) {
      std::size_t end = skip_run(text, first.size, symbols_);
      while (end < text.size() && is_line_end(text[end])) ++end;
      return end;
    }
    const std::size_t end = skip_run(text, first.size, whitespace);
    for (std::size_t size = end; size > 0; --size) {
      if (is_line_end(text[size - 1])) return size;
    }
    return match_whitespace(text, end);
  }

  [[nodiscard]] std::size_t match_digits(std::string_view text, Character first) const {
    if (first.classes != number) return skip_run(text, first.size, ~number);
    return pattern_ == SplitPattern::digit ? first.size : skip_run(text, first.size, number);
  }

  const CharacterClass* classes_;
  SplitPattern pattern_;
  ClassSet letters_;
  ClassSet symbols_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::io
