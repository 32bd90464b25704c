// The documents that score and routing read, as tokens.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <msgla/io.hpp>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "options.hpp"
#include "token_reader.hpp"

namespace lm {

class Documents {
 public:
  Documents(const DocumentOptions& options, TokenReader reader) {
    const std::size_t max_token_count =
        options.max_tokens ? *options.max_tokens : TokenReader::no_limit;
    for (const std::filesystem::path& file : options.files) {
      if (!options.field) {
        add_document(reader.read_file(file, max_token_count), file.string());
        continue;
      }
      msgla::for_each_json_line(file, [&](const msgla::JsonField& item, int line) {
        std::vector<msgla::Token> tokens =
            reader.get_tokenizer().encode(item[*options.field].get_text());
        tokens.resize(std::min(tokens.size(), max_token_count));
        add_document(std::move(tokens), file.string() + ", line " + std::to_string(line));
      });
    }
  }

  [[nodiscard]] const std::vector<std::vector<msgla::Token>>& get_tokens() const {
    return documents_;
  }
  [[nodiscard]] std::size_t get_token_count() const { return token_count_; }

 private:
  void add_document(std::vector<msgla::Token> tokens, const std::string& name) {
    if (tokens.size() < 2) {
      throw std::runtime_error(name + ": scoring needs at least 2 tokens, not " +
                               std::to_string(tokens.size()));
    }
    token_count_ += tokens.size();
    documents_.push_back(std::move(tokens));
  }

  std::vector<std::vector<msgla::Token>> documents_;
  std::size_t token_count_ = 0;
};

}  // namespace lm
