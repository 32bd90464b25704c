// Reuses the tokens of the words that a byte-level tokenizer has encoded before.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "msgla/core/portability.hpp"
#include "msgla/core/token.hpp"
#include "msgla/io/bpe.hpp"
#include "msgla/io/word_splitter.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

/// Two-way set-associative, in at most 8 MiB.
class WordCache {
 public:
  /// Appends the tokens of the first words of `text`, which have `sizes`, to `out`. The reads of
  /// their entries overlap.
  MSGLA_NOINLINE void append_tokens(std::string_view text, std::span<const std::size_t> sizes,
                                    BpeEncoder& encoder, std::vector<Token>& out) {
    std::array<Query, max_word_batch_size> buffer;
    Query* query = buffer.data();
    for (const std::size_t size : sizes) {
      const Key key = make_key(text, size);
      Set* set = &sets_[to_size((key[0] ^ key[1] * multiplier) * multiplier >> (64 - index_bits))];
      __builtin_prefetch(set);
      *query++ = {key, set, &text.front(), size};
      text.remove_prefix(size);
    }
    std::size_t count = out.size();
    const std::size_t spare_count = inline_token_count * sizes.size();
    out.resize(count + spare_count);
    for (const auto& [key, set, data, size] : std::span(buffer.data(), query)) {
      const Entry& entry = set->ways[set->ways[0].has_key(key) ? 0 : 1];
      if (entry.has_key(key) && entry.is_inline) [[likely]] {
        std::memcpy(out.data() + count, entry.tokens.data(), sizeof entry.tokens);
        count += entry.token_count;
        continue;
      }
      std::span<const Token> tokens;
      if (entry.has_key(key)) tokens = find_in_arena(entry, {data, size});
      if (tokens.empty()) tokens = encode(key, {data, size}, *set, encoder);
      const std::size_t min_size = count + tokens.size() + spare_count;
      if (out.size() < min_size) out.resize(min_size + spare_count);
      for (const Token token : tokens) out[count++] = token;
    }
    out.resize(count);
  }

 private:
  static constexpr unsigned index_bits = 16;
  static constexpr std::uint64_t multiplier = 0x9e3779b97f4a7c15;
  static constexpr std::size_t inline_token_count = 3;
  static constexpr std::size_t max_inline_word_size = 15;
  static constexpr std::size_t max_word_size = 255;
  static constexpr std::size_t max_arena_size = std::size_t{1} << 20U;

  /// A short word's bytes, or a longer one's hash. The last byte is the size, so no key is zero.
  using Key = std::array<std::uint64_t, 2>;

  struct Entry {
    Key key{};
    std::array<Token, inline_token_count> tokens{};  // or else the first is an offset in the arena
    std::uint8_t token_count = 0;
    bool is_inline = false;

    [[nodiscard]] bool has_key(const Key& other) const {
      return ((key[0] ^ other[0]) | (key[1] ^ other[1])) == 0;
    }
  };

  struct alignas(64) Set {
    std::array<Entry, 2> ways;  // the newer first
  };

  struct Query {
    Key key;
    Set* set;
    const char* data;
    std::size_t size;
  };

  MSGLA_INLINE static Key make_key(std::string_view text, std::size_t size) {
    static constexpr auto masks = [] {
      std::array<Key, max_inline_word_size + 1> keys{};
      for (std::size_t count = 0; count < keys.size(); ++count) {
        for (std::size_t i = 0; i < count; ++i) keys[count][i / 8] |= 0xffULL << i % 8 * 8;
      }
      return keys;
    }();
    const std::uint64_t size_byte = std::uint64_t{std::min(size, max_word_size)} << 56U;
    if (size > max_inline_word_size) {
      return {std::hash<std::string_view>{}(text.substr(0, size)), size_byte};
    }
    std::array<char, sizeof(Key)> padded;
    if (text.size() < padded.size()) {
      padded = {};
      text.copy(padded.data(), size);
      text = {padded.data(), padded.size()};
    }
    Key key{};
    std::memcpy(key.data(), text.data(), sizeof key);
    return {key[0] & masks[size][0], (key[1] & masks[size][1]) | size_byte};
  }

  /// The arena has an entry's tokens, and then its word. Returns no tokens for another word.
  [[nodiscard]] std::span<const Token> find_in_arena(const Entry& entry,
                                                     std::string_view word) const {
    const Token* tokens = arena_.data() + entry.tokens[0];
    const bool is_equal = word.size() < max_word_size &&
                          std::memcmp(tokens + entry.token_count, word.data(), word.size()) == 0;
    return {tokens, is_equal ? entry.token_count : 0U};
  }

  /// Also adds it to `set`. The result is valid until the next call.
  MSGLA_NOINLINE std::span<const Token> encode(const Key& key, std::string_view word, Set& set,
                                               BpeEncoder& encoder) {
    tokens_.clear();
    encoder.encode_word(word, tokens_);
    if (word.size() >= max_word_size) return tokens_;
    if (arena_.size() + 2 * max_word_size > max_arena_size) {
      std::ranges::fill(sets_, Set{});
      arena_.clear();
    }
    const bool is_inline =
        word.size() <= max_inline_word_size && tokens_.size() <= inline_token_count;
    Entry replacement{key, {}, static_cast<std::uint8_t>(tokens_.size()), is_inline};
    if (is_inline) {
      std::ranges::copy(tokens_, replacement.tokens.begin());
    } else {
      const std::size_t offset = arena_.size();
      replacement.tokens[0] = static_cast<Token>(offset);
      arena_.resize(offset + tokens_.size() + word.size() / sizeof(Token) + 1);
      std::memcpy(std::ranges::copy(tokens_, &arena_[offset]).out, word.data(), word.size());
    }
    set.ways = {replacement, set.ways[0]};
    return tokens_;
  }

  std::vector<Set> sets_ = std::vector<Set>(std::size_t{1} << index_bits);
  std::vector<Token> arena_;
  std::vector<Token> tokens_;
};

/// A cache for each concurrent call. Thread-safe.
class WordCachePool {
 public:
  std::unique_ptr<WordCache> acquire() {
    const std::scoped_lock lock(mutex_);
    if (caches_.empty()) return std::make_unique<WordCache>();
    std::unique_ptr<WordCache> cache = std::move(caches_.back());
    caches_.pop_back();
    return cache;
  }

  void release(std::unique_ptr<WordCache> cache) {
    const std::scoped_lock lock(mutex_);
    caches_.push_back(std::move(cache));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<WordCache>> caches_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::io
