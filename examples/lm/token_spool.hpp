// A temporary file for the tokens of all training texts.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <msgla/core/token.hpp>
#include <span>
#include <system_error>
#include <vector>

namespace lm {

/// The file is created by the first `append`, and deleted at the latest when the process ends.
class TokenSpool {
 public:
  explicit TokenSpool(int vocab_size) : id_size_(vocab_size > 65536 ? 4 : 2) {}

  [[nodiscard]] std::uint64_t size() const { return token_count_; }

  /// Must not follow a `read`.
  void append(std::span<const msgla::Token> tokens) {
    if (!file_) file_.reset(std::tmpfile());
    check(file_ != nullptr);
    for (const msgla::Token& token : tokens) {
      check(std::fwrite(&token, id_size_, 1, file_.get()) == 1);  // its low bytes
    }
    check(std::fflush(file_.get()) == 0);
    token_count_ += tokens.size();
  }

  void read(std::uint64_t first, std::span<msgla::Token> tokens) const {
    std::vector<char> bytes(tokens.size() * id_size_);
    check(fseeko(file_.get(), static_cast<off_t>(first * id_size_), SEEK_SET) == 0 &&
          std::fread(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      tokens[i] = 0;
      std::memcpy(&tokens[i], &bytes[i * id_size_], id_size_);
    }
  }

 private:
  struct CloseFile {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  static void check(bool succeeded) {
    if (succeeded) return;
    throw std::system_error(errno, std::generic_category(), "the temporary file of token ids");
  }

  std::size_t id_size_;
  std::uint64_t token_count_ = 0;
  std::unique_ptr<std::FILE, CloseFile> file_;
};

}  // namespace lm
