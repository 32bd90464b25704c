// Tokens such as "<s>", which are matched in the text before BPE sees it.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "msgla/core/token.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

/// The characters with Unicode's White_Space property, in UTF-8.
inline constexpr auto whitespace_characters = std::to_array<std::string_view>(
    {"\t",     "\n",     "\v",     "\f",     "\r",     " ",      "\u0085", "\u00a0", "\u1680",
     "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006", "\u2007", "\u2008",
     "\u2009", "\u200a", "\u2028", "\u2029", "\u202f", "\u205f", "\u3000"});

inline std::size_t count_leading_whitespace_bytes(std::string_view text) {
  for (std::size_t count = 0;;) {
    // NOLINTNEXTLINE(readability-qualified-auto): the iterator need not be a pointer
    const auto found = std::ranges::find_if(
        whitespace_characters, [&](auto space) { return text.substr(count).starts_with(space); });
    if (found == whitespace_characters.end()) return count;
    count += found->size();
  }
}

inline std::string_view strip_trailing_whitespace(std::string_view text) {
  for (;;) {
    // NOLINTNEXTLINE(readability-qualified-auto): the iterator need not be a pointer
    const auto found = std::ranges::find_if(whitespace_characters,
                                            [&](auto space) { return text.ends_with(space); });
    if (found == whitespace_characters.end()) return text;
    text.remove_suffix(found->size());
  }
}

struct AddedToken {
  Token id;
  bool lstrip;  // consumes the whitespace before it
  bool rstrip;  // consumes the whitespace after it
};

class AddedTokens {
 public:
  /// `content` must not be empty.
  void add(const std::string& content, AddedToken token) {
    tokens_.emplace(content, token);
    sizes_.insert(content.size());
    prefixes_.insert(content.substr(0, 2));
    first_bytes_[static_cast<unsigned char>(content.front())] = true;
  }

  [[nodiscard]] bool empty() const { return tokens_.empty(); }

  /// In the order of `text`, appends each added token's id to `out`, and calls
  /// `encode_segment(segment, offset)` for each nonempty segment between them.
  template <std::invocable<std::string_view, std::size_t> EncodeSegment>
  void split(std::string_view text, std::vector<Token>& out, EncodeSegment encode_segment) const {
    std::size_t segment_begin = 0;
    std::size_t whitespace_end = 0;  // so that no run of whitespace is scanned twice
    // As in tokenizers 0.23, a token can match inside whitespace that `rstrip` consumed.
    for (auto match = find(text, 0); match; match = find(text, match->end)) {
      std::string_view segment = text.substr(0, match->begin);
      segment.remove_prefix(std::min(segment_begin, segment.size()));
      if (match->token.lstrip) segment = strip_trailing_whitespace(segment);
      if (!segment.empty()) encode_segment(segment, segment_begin);
      out.push_back(match->token.id);

      segment_begin = match->end;
      if (!match->token.rstrip) continue;
      whitespace_end = std::max(whitespace_end, match->end);
      whitespace_end += count_leading_whitespace_bytes(text.substr(whitespace_end));
      segment_begin = whitespace_end;
    }
    if (segment_begin < text.size()) encode_segment(text.substr(segment_begin), segment_begin);
  }

 private:
  struct Match {
    std::size_t begin;
    std::size_t end;
    AddedToken token;
  };

  /// The leftmost match from `offset` on, and the longest one there.
  [[nodiscard]] std::optional<Match> find(std::string_view text, std::size_t offset) const {
    if (tokens_.empty()) return std::nullopt;
    const char first_byte = prefixes_.begin()->front();
    const bool has_one_first_byte = prefixes_.rbegin()->front() == first_byte;
    for (; offset < text.size(); ++offset) {
      if (has_one_first_byte) offset = text.find(first_byte, offset);
      if (offset == std::string_view::npos) break;
      if (!first_bytes_[static_cast<unsigned char>(text[offset])]) continue;
      if (!prefixes_.contains(text.substr(offset, 2)) &&
          !prefixes_.contains(text.substr(offset, 1))) {
        continue;
      }
      for (const std::size_t size : sizes_) {
        const auto found = tokens_.find(text.substr(offset, size));
        if (found == tokens_.end()) continue;
        return Match{offset, offset + found->first.size(), found->second};
      }
    }
    return std::nullopt;
  }

  std::map<std::string, AddedToken, std::less<>> tokens_;
  std::set<std::size_t, std::greater<>> sizes_;
  std::set<std::string, std::less<>> prefixes_;  // of at most two bytes
  std::array<bool, 256> first_bytes_{};
};

}  // namespace msgla::inline MSGLA_ABI::detail::io
