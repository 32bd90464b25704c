// The word-level F1 score of a prediction.
#pragma once

#ifdef LM_HAS_UTF8PROC
#include <utf8proc.h>
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace lm {

inline bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

/// Removes the first character of `text`, which is not ASCII. Returns a space if it is a separator,
/// and otherwise its lower case.
inline std::string take_unicode_character(std::string_view& text) {
#ifdef LM_HAS_UTF8PROC
  utf8proc_int32_t code_point = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                     std::ssize(text), &code_point);
  text.remove_prefix(size > 0 ? size : 1);
  if (size < 0 || utf8proc_category_string(code_point)[0] == 'Z') return " ";
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(),
          bytes.begin() + utf8proc_encode_char(utf8proc_tolower(code_point), bytes.data())};
#else
  text.remove_prefix(1);
  return "\x80";  // it matches no answer, as those are ASCII
#endif
}

/// The words of UTF-8 `text`, in lower case, without ASCII punctuation and articles.
inline std::vector<std::string> split_normalized_words(std::string_view text) {
  const std::locale& ascii = std::locale::classic();
  std::string normalized;
  while (!text.empty()) {
    if (!is_ascii(text[0])) {
      normalized += take_unicode_character(text);
      continue;
    }
    if (!std::ispunct(text[0], ascii)) normalized += std::tolower(text[0], ascii);
    text.remove_prefix(1);
  }

  std::vector<std::string> words;
  std::istringstream stream(normalized);
  for (std::string word; stream >> word;) {
    if (word != "a" && word != "an" && word != "the") words.push_back(word);
  }
  return words;
}

/// The harmonic mean of precision and recall; 1 if neither text has a word.
inline double compute_word_f1(std::string_view prediction, std::string_view expected) {
#ifndef LM_HAS_UTF8PROC
  if (!std::ranges::all_of(expected, is_ascii)) {
    throw std::runtime_error(
        "recall: answers that are not ASCII need utf8proc; install it, and run CMake again");
  }
#endif
  const std::vector<std::string> predicted_words = split_normalized_words(prediction);
  std::vector<std::string> expected_words = split_normalized_words(expected);
  std::size_t common_count = 0;
  for (const std::string& word : predicted_words) {
    const auto match = std::ranges::find(expected_words, word);
    if (match == expected_words.end()) continue;
    match->clear();  // each word matches once
    ++common_count;
  }
  const std::size_t total_count = predicted_words.size() + expected_words.size();
  return total_count == 0
             ? 1
             : 2 * static_cast<double>(common_count) / static_cast<double>(total_count);
}

}  // namespace lm
