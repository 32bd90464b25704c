// Reads the items of choice and last-word as contexts and continuations.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <msgla/io.hpp>
#include <msgla/library.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "context_encoder.hpp"
#include "options.hpp"

namespace lm {

inline constexpr const char* whitespace = " \t\r\n";

inline std::string_view trim_end(std::string_view text, std::string_view characters = whitespace) {
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

class Questions {
 public:
  struct Item {
    int line;
    int choice_count;  // its continuations follow those of the previous item
    int answer;
  };

  struct ContinuationText {
    std::string_view text;
    msgla::JsonField source;  // for errors
  };

  Questions() = default;
  Questions(Questions&&) = default;  // a copy's views would refer to the original

  [[nodiscard]] std::span<const Item> get_items() const { return items_; }
  [[nodiscard]] std::span<const msgla::ContinuationView> get_continuations() const {
    return continuations_;
  }

  void add_item(const Item& item) { items_.push_back(item); }

  /// All `texts` are scored from the last token of `context` that none of them changes, so their
  /// scores are comparable. Whitespace at the end of `context` counts as their start.
  void add_continuations(const msgla::Tokenizer& tokenizer, std::string_view context,
                         std::span<const ContinuationText> texts) {
    const std::string_view trimmed = trim_end(context).empty() ? context : trim_end(context);
    const std::string separator(context.substr(trimmed.size()));
    const ContextEncoder encoder(tokenizer, trimmed);
    const std::span<const msgla::Token> context_tokens = encoder.get_context_tokens();

    std::vector<EncodedContinuation> encodings;
    std::size_t common_size = context_tokens.size();
    for (const auto& [text, source] : texts) {
      const EncodedContinuation& encoded =
          encodings.emplace_back(encoder.encode(separator + std::string(text)));
      if (encoded.prefix_size == 0) source.reject("there is no token before it");
      if (text.empty() || encoded.tokens.empty()) source.reject("it adds no token");
      common_size = std::min(common_size, encoded.prefix_size);
    }
    const auto common_prefix = store_tokens(context_tokens.first(common_size));
    for (auto& [prefix_size, tokens] : encodings) {
      const auto context_rest = context_tokens.first(prefix_size).subspan(common_size);
      tokens.insert(tokens.begin(), context_rest.begin(), context_rest.end());
      continuations_.push_back({common_prefix, store_tokens(tokens)});
    }
  }

 private:
  std::span<const msgla::Token> store_tokens(std::span<const msgla::Token> tokens) {
    return token_storage_.emplace_back(tokens.begin(), tokens.end());
  }

  std::vector<Item> items_;
  std::vector<msgla::ContinuationView> continuations_;
  std::deque<std::vector<msgla::Token>> token_storage_;
};

/// Adds the choices of an item whose context is a list. Equal neighbors count as one context.
inline void add_context_list(Questions& questions, const msgla::Tokenizer& tokenizer,
                             const msgla::JsonField& contexts,
                             std::span<const Questions::ContinuationText> choices) {
  if (contexts.size() != choices.size()) {
    contexts.reject("a list must have one for each of the ", choices.size(), " choices");
  }
  for (std::size_t first = 0, end = 0; first < choices.size(); first = end) {
    const std::string context = contexts.at(first).get_text();
    while (end < choices.size() && contexts.at(end).get_text() == context) ++end;
    questions.add_continuations(tokenizer, context, choices.subspan(first, end - first));
  }
}

inline Questions read_questions(const Choice& command, const msgla::Tokenizer& tokenizer) {
  Questions questions;
  msgla::for_each_json_line(command.file, [&](const msgla::JsonField& item, int line) {
    const msgla::JsonField context = item["context"];
    const msgla::JsonField choice_list = item["choices"];
    const auto choice_count = static_cast<int>(choice_list.size());
    if (choice_count < 2) choice_list.reject("it must have at least 2");
    std::vector<Questions::ContinuationText> choices;
    for (int i = 0; i < choice_count; ++i) {
      const msgla::JsonField choice = choice_list.at(i);
      choices.push_back({choice.get_text(), choice});
    }
    if (context.get_json().is_array()) {
      add_context_list(questions, tokenizer, context, choices);
    } else {
      questions.add_continuations(tokenizer, context.get_text(), choices);
    }
    questions.add_item({line, choice_count, item["answer"].get_int(0, choice_count - 1)});
  });
  return questions;
}

inline Questions read_questions(const LastWord& command, const msgla::Tokenizer& tokenizer) {
  Questions questions;
  msgla::for_each_json_line(command.file, [&](const msgla::JsonField& item, int line) {
    const msgla::JsonField field = item["text"];
    const std::string_view text = trim_end(field.get_text());
    const std::string_view context = text.substr(0, text.find_last_of(whitespace) + 1);
    if (trim_end(context).empty()) field.reject("it must have at least 2 words");
    const Questions::ContinuationText word{text.substr(context.size()), field};
    questions.add_continuations(tokenizer, context, {&word, 1});
    questions.add_item({line, 1, 0});
  });
  return questions;
}

}  // namespace lm
