// Text to tokens and back.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "msgla/core/error.hpp"
#include "msgla/core/token.hpp"
#include "msgla/io/bpe.hpp"
#include "msgla/io/utf8.hpp"
#include "msgla/io/vocabulary.hpp"
#include "msgla/io/word_cache.hpp"

namespace msgla::inline MSGLA_ABI {

/// A checkpoint's BPE, or plain bytes for a model that has no tokenizer.json. Byte-level BPE needs
/// <msgla/byte_level_bpe.hpp>. Thread-safe.
class Tokenizer {
 public:
  class Stream;

  explicit Tokenizer(const std::filesystem::path& directory)
      : vocabulary_(detail::io::read_vocabulary(directory)) {}

  [[nodiscard]] int size() const { return static_cast<int>(vocabulary_.texts.size()); }
  [[nodiscard]] bool is_bytes() const { return !vocabulary_.bpe; }
  [[nodiscard]] std::optional<Token> bos() const { return vocabulary_.pipeline.prefix_token; }
  [[nodiscard]] EosTokens eos() const { return {vocabulary_.eos_ids, size()}; }

  /// The ids of Python's `tokenizers`, with BOS and EOS if tokenizer.json's template adds them.
  /// Bytes that are not valid UTF-8 become byte tokens.
  [[nodiscard]] std::vector<Token> encode(std::string_view text) const {
    std::vector<Token> tokens = encode_prompt(text);
    if (const auto suffix = vocabulary_.pipeline.suffix_token) tokens.push_back(*suffix);
    return tokens;
  }

  /// As `encode`, but for a text that will be continued: the template's EOS is never appended.
  [[nodiscard]] std::vector<Token> encode_prompt(std::string_view text) const {
    std::vector<Token> tokens;
    if (!vocabulary_.bpe) {
      tokens.reserve(text.size());
      for (const char byte : text) tokens.push_back(static_cast<unsigned char>(byte));
      return tokens;
    }
    if (const auto prefix = bos()) tokens.push_back(*prefix);
    detail::io::BpeEncoder encoder(*vocabulary_.bpe, vocabulary_.pipeline.metaspace.split);
    auto cache = vocabulary_.pipeline.byte_level ? word_caches_->acquire() : nullptr;
    tokens.reserve(text.size() / 3);
    vocabulary_.raw_added_tokens.split(text, tokens, [&](auto segment, std::size_t offset) {
      encode_segment(encoder, cache.get(), segment, offset == 0, tokens);
    });
    if (cache) word_caches_->release(std::move(cache));
    return tokens;
  }

  /// Always valid UTF-8: invalid characters become U+FFFD. Special tokens give no text, nor do the
  /// padding ids from size() up to config.json's vocab_size.
  [[nodiscard]] std::string decode(std::span<const Token> tokens) const;

 private:
  /// Appends the tokens of a nonempty `segment` that has no raw added token.
  void encode_segment(detail::io::BpeEncoder& encoder, detail::io::WordCache* cache,
                      std::string_view segment, bool is_text_start,
                      std::vector<Token>& tokens) const {
    const detail::io::TokenizerPipeline& pipeline = vocabulary_.pipeline;
    const auto pre_tokenize = [&](int mark_count, std::string_view text, bool is_first) {
      if (pipeline.byte_level) {
        pipeline.byte_level->split(text, [&](std::string_view words, auto sizes) {
          cache->append_tokens(words, sizes, encoder, tokens);
        });
        return;
      }
      if (mark_count == 0 && pipeline.metaspace.prepends_mark(text, is_first)) mark_count = 1;
      encoder.encode(mark_count, text, tokens);
    };
    // Then no normalized copy is needed.
    if (vocabulary_.normalized_added_tokens.empty() &&
        pipeline.normalizer.normalize_nfc == nullptr) {
      pre_tokenize(pipeline.normalizer.count_prefix_marks(segment), segment, is_text_start);
      return;
    }
    const std::string normalized = pipeline.normalizer.normalize(segment);
    vocabulary_.normalized_added_tokens.split(normalized, tokens,
                                              [&](auto text, std::size_t offset) {
                                                pre_tokenize(0, text, is_text_start && offset == 0);
                                              });
  }

  [[nodiscard]] std::string_view get_text(Token token) const {
    if (token < 0 || token >= vocabulary_.model_vocab_size) {
      detail::fail("token ", token, " is outside the vocabulary of ", vocabulary_.model_vocab_size,
                   " tokens");
    }
    if (token >= size()) return {};
    return vocabulary_.texts[static_cast<std::size_t>(token)];
  }

  detail::io::Vocabulary vocabulary_;
  std::shared_ptr<detail::io::WordCachePool> word_caches_ =
      std::make_shared<detail::io::WordCachePool>();
};

/// Decodes a token at a time. The concatenation of its outputs equals `decode`.
class Tokenizer::Stream {
 public:
  /// Gives only the text that follows `prompt`, with its leading space. Refers to the tokenizer.
  explicit Stream(const Tokenizer& tokenizer, std::span<const Token> prompt = {})
      : tokenizer_(&tokenizer), strips_space_(tokenizer.vocabulary_.pipeline.strips_leading_space) {
    for (const Token token : prompt) static_cast<void>(push(token));
  }

  explicit Stream(const Tokenizer&&, std::span<const Token> = {}) = delete;

  /// Returns the characters that `token` completes, which may be none.
  [[nodiscard]] std::string push(Token token) {
    std::string_view text = tokenizer_->get_text(token);
    if (strips_space_ && !text.empty()) {
      if (text.front() == ' ') text.remove_prefix(1);
      strips_space_ = false;
    }
    pending_ += text;
    return pop_complete_characters();
  }

  /// Call after the last token: U+FFFD if a character is incomplete, or else an empty string.
  [[nodiscard]] std::string flush() {
    const bool is_incomplete = !pending_.empty();
    pending_.clear();
    return std::string(is_incomplete ? replacement : "");
  }

 private:
  static constexpr std::string_view replacement = "\xef\xbf\xbd";

  std::string pop_complete_characters() {
    using Status = detail::io::Utf8Character::Status;
    std::string complete;
    std::string_view rest = pending_;
    while (!rest.empty()) {
      const auto [status, size] = detail::io::parse_first_character(rest);
      if (status == Status::incomplete) break;
      complete += status == Status::valid ? rest.substr(0, size) : replacement;
      rest.remove_prefix(size);
    }
    pending_.erase(0, pending_.size() - rest.size());
    return complete;
  }

  const Tokenizer* tokenizer_;
  bool strips_space_;    // the one that encoding prepends
  std::string pending_;  // the first bytes of a character
};

inline std::string Tokenizer::decode(std::span<const Token> tokens) const {
  Stream stream(*this);
  std::string text;
  for (const Token token : tokens) text += stream.push(token);
  text += stream.flush();
  return text;
}

}  // namespace msgla::inline MSGLA_ABI
