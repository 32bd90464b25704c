// Training data, read a window at a time, so that it may be larger than memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <msgla/io.hpp>
#include <optional>
#include <random>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "token_reader.hpp"
#include "token_spool.hpp"

namespace lm {

/// Windows of `window_size` tokens, each from one file, and all equally likely.
class Corpus {
 public:
  /// Reads each file once, to validate it and to compute its checksum.
  Corpus(const std::vector<std::filesystem::path>& paths, TokenReader& reader,
         std::size_t window_size)
      : window_size_(window_size), spool_(reader.get_vocab_size()) {
    for (const std::filesystem::path& path : paths) {
      const Source& source = sources_.emplace_back(open_source(path, reader));
      if (source.token_count < window_size) {
        throw std::runtime_error(path.string() + ": has " + std::to_string(source.token_count) +
                                 " tokens, but a window needs " + std::to_string(window_size) +
                                 "; lower --context");
      }
      window_count_ += source.token_count - window_size + 1;
    }
  }

  [[nodiscard]] std::uint64_t get_window_count() const { return window_count_; }

  /// One decimal checksum for each file, separated by spaces.
  [[nodiscard]] std::string format_checksums() const {
    std::string text;
    for (const Source& source : sources_) {
      text += (text.empty() ? "" : " ") + std::to_string(source.checksum);
    }
    return text;
  }

  /// Throws at the first file that differs from `saved_text`, a result of `format_checksums`.
  void verify_checksums(const std::string& saved_text) const {
    std::istringstream stream(saved_text);
    const std::vector<std::uint64_t> saved(std::istream_iterator<std::uint64_t>(stream), {});
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      const Source& source = sources_[i];
      if (i < saved.size() && saved[i] == source.checksum) continue;
      const auto match = std::ranges::find(saved, source.checksum);
      throw std::runtime_error(
          source.path.string() + ": " +
          (match == saved.end()
               ? "its tokens match no file of the saved run; its content or the tokenizer changed"
               : "is file " + std::to_string(i + 1) + ", but was file " +
                     std::to_string(match - saved.begin() + 1) + " of the saved run"));
    }
    if (saved.size() > sources_.size()) {
      throw std::runtime_error(sources_.back().path.string() + ": is the last file, but the " +
                               "saved run had " + std::to_string(saved.size()) + " files");
    }
  }

  /// Returns [batch_size, window_size] tokens, which depend only on `seed` and `step`.
  [[nodiscard]] std::vector<msgla::Token> sample_batch(std::uint64_t seed, std::uint64_t step,
                                                       std::size_t batch_size) const {
    std::seed_seq key{seed & 0xFFFFFFFFU, seed >> 32U, step};
    std::mt19937_64 random(key);
    std::vector<msgla::Token> tokens(batch_size * window_size_);
    for (std::size_t i = 0; i < batch_size; ++i) {
      read_window(random() % window_count_,
                  std::span(tokens).subspan(i * window_size_, window_size_));
    }
    return tokens;
  }

 private:
  struct Source {
    std::filesystem::path path;
    std::uint64_t first_window_index;
    std::uint64_t spool_offset;
    std::optional<msgla::TokenFile> file{};  // empty if the tokens are in the spool
    std::uint64_t token_count = 0;
    std::uint64_t checksum = 0xcbf29ce484222325U;  // 64-bit FNV-1a, with a token id as the unit

    void add_tokens(std::span<const msgla::Token> tokens) {
      for (const msgla::Token token : tokens) checksum = (checksum ^ token) * 0x100000001b3U;
      token_count += tokens.size();
    }
  };

  Source open_source(const std::filesystem::path& path, TokenReader& reader) {
    Source source{path, window_count_, spool_.size()};
    if (msgla::TokenFile::has_token_extension(path)) {
      source.file.emplace(path, reader.get_vocab_size())
          .for_each_block([&](std::span<const msgla::Token> tokens) { source.add_tokens(tokens); });
      return source;
    }
    const msgla::Tokenizer& tokenizer = reader.get_tokenizer();
    if (tokenizer.is_bytes() && std::filesystem::is_regular_file(path)) {
      source.file = msgla::TokenFile::open_bytes(path);
    }
    msgla::for_each_text_block(path, [&](std::string_view block) {
      const std::vector<msgla::Token> tokens = tokenizer.encode(block);
      source.add_tokens(tokens);
      if (!source.file) spool_.append(tokens);
    });
    return source;
  }

  void read_window(std::uint64_t window_index, std::span<msgla::Token> tokens) const {
    const Source& source = *std::prev(
        std::ranges::upper_bound(sources_, window_index, {}, &Source::first_window_index));
    const std::uint64_t first = window_index - source.first_window_index;
    if (source.file) {
      source.file->read(first, tokens);
    } else {
      spool_.read(source.spool_offset + first, tokens);
    }
  }

  std::size_t window_size_;
  std::uint64_t window_count_ = 0;
  TokenSpool spool_;
  std::vector<Source> sources_;
};

}  // namespace lm
