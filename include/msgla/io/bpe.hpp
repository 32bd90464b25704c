// Byte-pair encoding: start from one token per character or byte, and repeatedly merge the adjacent
// pair of lowest rank, the leftmost among equals.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "msgla/core/integer.hpp"
#include "msgla/core/tensor.hpp"
#include "msgla/io/merge_table.hpp"
#include "msgla/io/utf8.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

/// U+2581, which stands for a space in the vocabulary.
inline constexpr std::string_view space_mark = "\xe2\x96\x81";

struct BpeTable {
  [[nodiscard]] bool is_byte(Token token) const {
    return std::ranges::find(byte_tokens, token) != byte_tokens.end();
  }

  std::vector<std::string> pieces;  // by token; in byte-level BPE, as raw bytes
  std::unordered_map<std::string, Token> tokens;
  /// In byte-level BPE, the initial symbols, with -1 for a byte that the vocabulary lacks.
  /// Otherwise the fallback for characters that have no token; those never merge.
  std::array<Token, 256> byte_tokens{};
  MergeTable merges;
  bool is_byte_level = false;
  bool ignores_merges = false;  // for a word that is a piece; only in byte-level BPE
};

/// Encodes a text of any length a window at a time, with the same result as in one pass.
///
/// A token sequence is the encoding of its text exactly if each adjacent pair is the encoding of
/// its own text. So a window is encoded together with the last few tokens before it: if the first
/// of those is unchanged, all earlier tokens are final. Otherwise it backtracks further. A change
/// propagates left only along merges of increasing rank, so the table bounds the backtracking, not
/// the text.
class BpeEncoder {
 public:
  /// With `splits_words`, each space mark starts a word, and no merge crosses words.
  BpeEncoder(const BpeTable& table, bool splits_words)
      : table_(&table), splits_words_(splits_words) {}

  /// Appends the tokens of `prefix_mark_count` space marks and `text`, whose spaces become marks.
  void encode(int prefix_mark_count, std::string_view text, std::vector<Token>& out) {
    std::size_t start = out.size();
    const auto push = [&](std::string_view character) {
      if (splits_words_ && character == space_mark) {
        flush_window(start, out);
        start = out.size();
      }
      append_character(character, window_);
      if (window_.size() >= window_size) flush_window(start, out);
    };
    for (int i = 0; i < prefix_mark_count; ++i) push(space_mark);
    while (!text.empty()) {
      const std::string_view character = text.substr(0, parse_first_character(text).size);
      text.remove_prefix(character.size());
      push(character == " " ? space_mark : character);
    }
    flush_window(start, out);
  }

  /// Appends the tokens of one `word` of byte-level BPE.
  void encode_word(std::string_view word, std::vector<Token>& out) {
    if (table_->ignores_merges) {
      if (const auto found = table_->tokens.find(std::string(word));
          found != table_->tokens.end()) {
        out.push_back(found->second);
        return;
      }
    }
    const std::size_t start = out.size();
    for (std::size_t offset = 0; offset < word.size(); offset += window_size) {
      append_bytes(word.substr(offset, window_size), window_);
      flush_window(start, out);
    }
  }

 private:
  /// Small enough that a linear search for the best pair beats a heap.
  static constexpr std::size_t window_size = 32;
  static constexpr int search_width = 4;
  static constexpr std::int64_t no_rank = std::int64_t{Merge{}.rank} << 32U;

  struct Link {
    int previous;
    int next;
    Token merged;  // of this symbol and the next
  };

  /// Skips a byte that has no token, as `tokenizers` does.
  void append_bytes(std::string_view bytes, std::vector<Token>& out) const {
    for (const char byte : bytes) {
      const Token token = table_->byte_tokens[static_cast<unsigned char>(byte)];
      if (token >= 0) out.push_back(token);
    }
  }

  void append_character(std::string_view character, std::vector<Token>& out) const {
    const auto found = table_->tokens.find(std::string(character));
    if (found != table_->tokens.end()) {
      out.push_back(found->second);
    } else {
      append_bytes(character, out);
    }
  }

  /// Appends the tokens that were merged into `token`.
  void append_unmerged(Token token, std::vector<Token>& out) const {
    std::string_view piece = table_->pieces[static_cast<std::size_t>(token)];
    if (table_->is_byte_level) {
      append_bytes(piece, out);
      return;
    }
    if (table_->is_byte(token)) {
      out.push_back(token);
      return;
    }
    while (!piece.empty()) {
      const std::size_t size = parse_first_character(piece).size;
      append_character(piece.substr(0, size), out);
      piece.remove_prefix(size);
    }
  }

  /// The tokens before `start` belong to another text.
  void flush_window(std::size_t start, std::vector<Token>& out) {
    for (std::size_t backtrack_count = 2; !window_.empty(); backtrack_count *= 2) {
      const std::size_t final_count = out.size() - std::min(backtrack_count, out.size() - start);
      symbols_.clear();
      for (const Token token : std::span<Token>(out).subspan(final_count)) {
        append_unmerged(token, symbols_);
      }
      symbols_.insert(symbols_.end(), window_.begin(), window_.end());
      merge_symbols();
      if (final_count == start || symbols_.front() == out[final_count]) {
        out.resize(final_count);
        out.insert(out.end(), symbols_.begin(), symbols_.end());
        window_.clear();
      }
    }
  }

  /// A merge leaves a gap in `symbols_`, which `links_` skips.
  void merge_symbols() {
    const auto count = static_cast<int>(symbols_.size());
    const int padded_count = round_up(count, search_width);
    if (std::ssize(ranks_) < padded_count) {
      ranks_.resize(static_cast<std::size_t>(padded_count));
      links_.resize(ranks_.size());
    }
    Token* const symbols = symbols_.data();
    Link* const links = links_.data();
    std::int64_t* const ranks = ranks_.data();
    const MergeTable& merges = table_->merges;
    const auto update_pair = [&](int left, int right) {
      const Merge merge = merges.find(symbols[left], symbols[right]);
      links[left].merged = merge.merged;
      ranks[left] = std::int64_t{merge.rank} << 32U | left;
    };
    std::fill(ranks + count - 1, ranks + padded_count, no_rank);
    for (int i = 0; i < count; ++i) links[i] = {i - 1, i + 1, -1};
    for (int i = 0; i + 1 < count; ++i) update_pair(i, i + 1);

    for (std::int64_t best = 0; (best = find_min_rank(ranks, padded_count)) < no_rank;) {
      const auto left = static_cast<int>(best);
      const auto [previous, right, merged] = links[left];
      const int next = links[right].next;
      symbols[left] = merged;
      ranks[left] = ranks[right] = no_rank;
      links[left].next = next;
      if (left > 0) update_pair(previous, left);
      if (next == count) continue;
      links[next].previous = left;
      update_pair(left, next);
    }
    std::size_t size = 0;
    for (int i = 0; i < count; i = links[i].next) symbols[size++] = symbols[i];
    symbols_.resize(size);
  }

  /// Has no branch on the ranks, which would be unpredictable.
  static std::int64_t find_min_rank(const std::int64_t* ranks, int count) {
    std::int64_t best = no_rank;
    for (const auto* group = ranks; group != ranks + count; group += search_width) {
      best = min(best, min(min(group[0], group[1]), min(group[2], group[3])));
    }
    return best;
  }

  const BpeTable* table_;
  bool splits_words_;
  std::vector<Token> window_;        // characters that are not encoded yet
  std::vector<Token> symbols_;       // the tokens being merged
  std::vector<Link> links_;          // of each symbol
  std::vector<std::int64_t> ranks_;  // of merging each symbol with the next, and then its index
};

}  // namespace msgla::inline MSGLA_ABI::detail::io
