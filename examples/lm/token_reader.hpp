// Reads an input file as tokens, in the same way for every command.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <msgla/io.hpp>
#include <optional>
#include <utility>
#include <vector>

namespace lm {

class TokenReader {
 public:
  static constexpr std::size_t no_limit = std::numeric_limits<std::size_t>::max();

  TokenReader(std::filesystem::path model_directory, int vocab_size)
      : model_directory_(std::move(model_directory)), vocab_size_(vocab_size) {}

  [[nodiscard]] int get_vocab_size() const { return vocab_size_; }

  /// Loads it on the first call, so that files of token ids need no tokenizer.
  const msgla::Tokenizer& get_tokenizer() {
    if (!tokenizer_) tokenizer_.emplace(model_directory_);
    return *tokenizer_;
  }

  /// Returns the first `max_token_count` tokens of a text, or of a file of token ids.
  std::vector<msgla::Token> read_file(const std::filesystem::path& path,
                                      std::size_t max_token_count = no_limit) {
    std::vector<msgla::Token> tokens;
    if (msgla::TokenFile::has_token_extension(path)) {
      const msgla::TokenFile file(path, vocab_size_);
      tokens.resize(std::min<std::uint64_t>(file.size(), max_token_count));
      file.read(0, tokens);
    } else {
      tokens = get_tokenizer().encode(msgla::read_text_file(path));
      tokens.resize(std::min(tokens.size(), max_token_count));
    }
    return tokens;
  }

 private:
  std::filesystem::path model_directory_;
  int vocab_size_;
  std::optional<msgla::Tokenizer> tokenizer_;
};

}  // namespace lm
