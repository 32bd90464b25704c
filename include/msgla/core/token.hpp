// Token ids, and those that end a generated text.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "msgla/core/abi.hpp"

namespace msgla::inline MSGLA_ABI {

using Token = std::int32_t;

/// The end-of-sequence ids of a vocabulary: none, one or several. As an optional, it is the first.
class EosTokens : public std::optional<Token> {
 public:
  EosTokens() = default;
  EosTokens(std::nullopt_t /*none*/) {}
  EosTokens(Token id) : EosTokens(std::vector{id}, 0) {}
  EosTokens(std::optional<Token> id) : EosTokens(id ? EosTokens(*id) : EosTokens()) {}
  EosTokens(std::initializer_list<Token> ids) : EosTokens(ids, 0) {}

  /// `vocab_size` is the number of ids that the tokenizer defines, or 0 if it is unknown.
  EosTokens(std::vector<Token> ids, int vocab_size)
      : ids_(std::move(ids)), vocab_size_(vocab_size) {
    if (!ids_.empty()) emplace(ids_.front());
  }

  [[nodiscard]] std::span<const Token> ids() const { return ids_; }

  /// A model may pad its vocabulary beyond this size; `generate` never samples those ids.
  [[nodiscard]] int vocab_size() const { return vocab_size_; }

  /// Whether `id` is any of the ids.
  bool operator==(Token id) const { return std::ranges::find(ids_, id) != ids_.end(); }
  bool operator==(const EosTokens& other) const { return ids_ == other.ids_; }
  bool operator==(const std::optional<Token>& id) const { return id ? *this == *id : ids_.empty(); }
  bool operator==(std::nullopt_t /*none*/) const { return ids_.empty(); }

 private:
  std::vector<Token> ids_;
  int vocab_size_ = 0;
};

}  // namespace msgla::inline MSGLA_ABI
