// Tokenizes one context with many continuations, in time linear in their total size.
#pragma once

#include <algorithm>
#include <cstddef>
#include <msgla/io.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lm {

/// The tokens of a context and a continuation, encoded as one text: the first `prefix_size` tokens
/// of the context alone, and then `tokens`. A token that spans the boundary is among the latter.
struct EncodedContinuation {
  std::size_t prefix_size;
  std::vector<msgla::Token> tokens;
};

/// Refers to both of its arguments.
class ContextEncoder {
 public:
  ContextEncoder(const msgla::Tokenizer& tokenizer, std::string_view context)
      : tokenizer_(&tokenizer),
        context_(context),
        context_tokens_(tokenizer.encode_prompt(context)) {}

  [[nodiscard]] std::span<const msgla::Token> get_context_tokens() const { return context_tokens_; }

  /// Encodes only a suffix of the context again. A sequence is the BPE encoding of its text if
  /// each adjacent pair is, so two encodings can be spliced where they have tokens in common. The
  /// suffix doubles until they do.
  [[nodiscard]] EncodedContinuation encode(std::string_view continuation) const {
    for (std::size_t suffix_size = min_suffix_size;; suffix_size *= 2) {
      const bool is_full_context = suffix_size >= context_.size();
      const std::string suffix(
          context_.substr(is_full_context ? 0 : context_.size() - suffix_size));
      const std::vector<msgla::Token> suffix_tokens =
          is_full_context ? context_tokens_ : tokenizer_->encode_prompt(suffix);
      const std::vector<msgla::Token> joined =
          tokenizer_->encode_prompt(suffix + std::string(continuation));
      const auto [first_replaced, first_new] = std::ranges::mismatch(suffix_tokens, joined);
      const auto replaced_count = static_cast<std::size_t>(suffix_tokens.end() - first_replaced);
      if (is_full_context || ends_like_context(suffix_tokens, replaced_count + overlap_size)) {
        return {context_tokens_.size() - replaced_count, {first_new, joined.end()}};
      }
    }
  }

 private:
  static constexpr std::size_t min_suffix_size = 1024;  // bytes; no token is longer
  static constexpr std::size_t overlap_size = 4;        // tokens

  [[nodiscard]] bool ends_like_context(std::span<const msgla::Token> tokens,
                                       std::size_t token_count) const {
    return token_count <= std::min(tokens.size(), context_tokens_.size()) &&
           std::ranges::equal(tokens.last(token_count), get_context_tokens().last(token_count));
  }

  const msgla::Tokenizer* tokenizer_;
  std::string_view context_;
  std::vector<msgla::Token> context_tokens_;
};

}  // namespace lm
