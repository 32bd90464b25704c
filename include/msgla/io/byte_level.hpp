// Byte-level BPE: regexes split the text into words, and the BPE symbols of a word are its bytes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "msgla/io/json_field.hpp"
#include "msgla/io/step_reader.hpp"
#include "msgla/io/unicode_support.hpp"
#include "msgla/io/utf8.hpp"
#include "msgla/io/word_splitter.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

/// By code point, the byte that it stands for in the vocabulary, or -1. A visible Latin-1 character
/// stands for its own byte; the other 68 bytes take the code points from U+0100, in order.
inline constexpr auto byte_level_alphabet = [] {
  std::array<int, 256 + 68> bytes{};
  bytes.fill(-1);
  for (std::size_t byte = 0, next_code_point = 256; byte < 256; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    bytes[is_visible ? byte : next_code_point++] = static_cast<int>(byte);
  }
  return bytes;
}();

/// The bytes of `piece`, which is valid UTF-8; nullopt if a character is outside the alphabet.
inline std::optional<std::string> decode_byte_level_piece(std::string_view piece) {
  std::string bytes;
  while (!piece.empty()) {
    const auto [code_point, size] = decode_first_character(piece);
    if (code_point >= byte_level_alphabet.size() || byte_level_alphabet[code_point] < 0) {
      return std::nullopt;
    }
    bytes += static_cast<char>(byte_level_alphabet[code_point]);
    piece.remove_prefix(size);
  }
  return bytes;
}

/// `step` is the part of tokenizer.json that needs it.
inline const UnicodeSupport& require_unicode_support(const JsonField& step) {
  if (unicode_support == nullptr) {
    step.reject(
        "this program was built without PCRE2 and utf8proc; install them, link "
        "msgla::byte_level_bpe, and include <msgla/byte_level_bpe.hpp>");
  }
  return *unicode_support;
}

/// Runs on each segment between added tokens. Its steps are an optional Digits, an optional Split,
/// and ByteLevel, which version 2 of the format replaces by a Split and the model's `byte_level`.
class ByteLevelPreTokenizer {
 public:
  static bool is_used_by(const JsonField& file) {
    return file["model"]["byte_level"].get_flag_or(false) ||
           StepReader(file["pre_tokenizer"], "pretokenizers").contains_type("ByteLevel");
  }

  explicit ByteLevelPreTokenizer(const JsonField& component) {
    StepReader reader(component, "pretokenizers");
    if (const auto step = reader.accept_type("Digits")) {
      const bool is_individual = (*step)["individual_digits"].get_flag_or(false);
      steps_.push_back(
          {make_splitter(*step, is_individual ? SplitPattern::digit : SplitPattern::digits)});
    }
    if (const auto step = reader.accept_type("Split")) {
      steps_.push_back({make_splitter(*step, read_split_pattern(*step))});
    }
    if (const auto step = reader.accept_type("ByteLevel")) {
      Step last{std::nullopt, (*step)["add_prefix_space"].get_flag_or(true)};
      if ((*step)["use_regex"].get_flag_or(true)) {
        last.splitter = make_splitter(*step, SplitPattern::gpt2);
      }
      if (last.splitter || last.adds_prefix_space) steps_.push_back(last);
    }
    reader.finish("Digits, Split and ByteLevel, in this order, for byte-level BPE");
    if (steps_.empty()) steps_.emplace_back();
  }

  /// Calls visit(text, sizes) for consecutive batches of words, as the steps from `step_index` on
  /// split the nonempty `text`. A batch is the first words of its text, which have those `sizes`.
  template <class Visit>
  // NOLINTNEXTLINE(misc-no-recursion): once per step
  void split(std::string_view text, const Visit& visit, std::size_t step_index = 0) const {
    const auto& [splitter, adds_prefix_space] = steps_[step_index];
    std::string prefixed;
    if (adds_prefix_space && !text.starts_with(' ')) text = prefixed.append(" ").append(text);
    std::array<std::size_t, max_word_batch_size> buffer;  // uninitialized, as segments may be tiny
    buffer[0] = text.size();
    while (!text.empty()) {
      const auto sizes = splitter ? splitter->split(text, buffer) : std::span(buffer).first(1);
      const bool is_last_step = step_index + 1 == steps_.size();
      if (is_last_step) visit(text, sizes);
      for (const std::size_t size : sizes) {
        if (!is_last_step) split(text.substr(0, size), visit, step_index + 1);
        text.remove_prefix(size);
      }
    }
  }

 private:
  struct Step {
    std::optional<WordSplitter> splitter;
    bool adds_prefix_space = false;
  };

  static WordSplitter make_splitter(const JsonField& step, SplitPattern pattern) {
    return {pattern, require_unicode_support(step).get_character_classes()};
  }

  static SplitPattern read_split_pattern(const JsonField& step) {
    step["behavior"].require_one_of({"Isolated", nullptr});
    step["invert"].require_one_of({false, nullptr});
    const JsonField regex = step["pattern"]["Regex"];
    const JsonField pattern = regex.get_json().is_object() ? regex["pattern"] : regex;
    const auto regexes = std::span(split_regexes).first<static_cast<int>(SplitPattern::digit)>();
    const auto found = std::ranges::find(regexes, pattern.get_text_or(""));
    if (found == regexes.end()) {
      step["pattern"].reject("msgla implements only the regexes of GPT-2, Llama 3 and Qwen");
    }
    return static_cast<SplitPattern>(found - regexes.begin());
  }

  std::vector<Step> steps_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::io
