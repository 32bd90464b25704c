// Reads a tokenizer's vocabulary and settings from a checkpoint's tokenizer.json and its config
// files.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "msgla/core/error.hpp"
#include "msgla/core/token.hpp"
#include "msgla/io/added_tokens.hpp"
#include "msgla/io/bpe.hpp"
#include "msgla/io/byte_level.hpp"
#include "msgla/io/config_check.hpp"
#include "msgla/io/input_file.hpp"
#include "msgla/io/json.hpp"
#include "msgla/io/limits.hpp"
#include "msgla/io/tokenizer_pipeline.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

struct Vocabulary {
  std::vector<std::string> texts;  // what each token decodes to; empty for special tokens
  std::optional<BpeTable> bpe;     // without it, tokens are bytes
  TokenizerPipeline pipeline;
  AddedTokens raw_added_tokens;         // matched before the normalizer
  AddedTokens normalized_added_tokens;  // matched after it
  std::vector<Token> eos_ids;
  int model_vocab_size = 0;  // config.json's, which may be padded beyond texts.size()
};

/// Older files have no "type"; `tokenizers` infers it from the model's other keys.
inline void check_model_type(const JsonField& model) {
  if (model["type"].is_set()) {
    model["type"].require_one_of({"BPE"});
  } else if (!model["merges"].is_set()) {
    const char* type = model["max_input_chars_per_word"].is_set() ? "WordPiece" : "WordLevel";
    if (model["vocab"].get_json().is_array()) type = "Unigram";
    model["type"].reject("its other keys describe ", type, ", and msgla implements only BPE");
  }
}

inline void check_bpe_options(const JsonField& model, bool is_byte_level) {
  model[is_byte_level ? "byte_fallback" : "ignore_merges"].require_one_of({nullptr, false});
  model["dropout"].require_one_of({nullptr, 0});
  model["continuing_subword_prefix"].require_one_of({nullptr, ""});
  model["end_of_word_suffix"].require_one_of({nullptr, ""});
}

inline void check_token_text(const std::string& text, const JsonField& source) {
  if (text.empty()) source.reject("a token must not be empty");
  if (text.size() > max_token_bytes) {
    source.reject("a token must have at most ", max_token_bytes, " bytes");
  }
}

inline void read_pieces(const JsonField& vocab, BpeTable& table) {
  const std::size_t size = vocab.get_object().size();
  table.pieces.resize(size);
  table.tokens.reserve(size);
  vocab.for_each_member([&](const std::string& piece, const JsonField& id) {
    const Token token = id.get_int(0, static_cast<int>(size) - 1);
    std::string& stored_piece = table.pieces[static_cast<std::size_t>(token)];
    check_token_text(piece, id);
    if (!stored_piece.empty()) id.reject(stored_piece, " has the same id");
    stored_piece = piece;
    table.tokens.emplace(piece, token);
  });
}

inline void read_fallback_tokens(const JsonField& vocab, BpeTable& table) {
  constexpr std::string_view hex = "0123456789ABCDEF";
  for (std::size_t byte = 0; byte < table.byte_tokens.size(); ++byte) {
    const JsonField id = vocab[std::string{'<', '0', 'x', hex[byte / 16], hex[byte % 16], '>'}];
    if (id.is_missing()) id.reject("byte fallback needs a token for every byte");
    table.byte_tokens[byte] = id.get_int(0);
  }
}

/// A merge is ["left", "right"], or "left right" in older files.
inline std::pair<std::string, std::string> parse_merge(const JsonField& merge) {
  if (merge.get_json().is_string()) {
    const std::size_t space = merge.get_text().find(' ');
    if (space != std::string::npos) {
      return {merge.get_text().substr(0, space), merge.get_text().substr(space + 1)};
    }
  } else if (merge.size() == 2) {
    return {merge.at(0).get_text(), merge.at(1).get_text()};
  }
  merge.reject("it must name two tokens");
}

inline void read_merges(const JsonField& merges, BpeTable& table) {
  table.merges = MergeTable(merges.size());
  for (std::size_t rank = 0; rank < merges.size(); ++rank) {
    const JsonField merge = merges.at(rank);
    const auto find_token = [&](const std::string& piece) {
      const auto found = table.tokens.find(piece);
      if (found == table.tokens.end()) merge.reject(piece, " is not in the vocabulary");
      // BpeEncoder splits a merged token into its characters.
      if (!table.is_byte_level && piece.starts_with("<0x") && table.is_byte(found->second)) {
        merge.reject("msgla implements no merges of byte tokens");
      }
      return found->second;
    };
    const auto [left, right] = parse_merge(merge);
    const Token merged = find_token(left + right);
    table.merges.set(find_token(left), find_token(right), {static_cast<int>(rank), merged});
  }
}

inline std::string unmark_spaces(std::string piece) {
  for (std::size_t offset = 0; (offset = piece.find(space_mark, offset)) != std::string::npos;) {
    piece.replace(offset, space_mark.size(), 1, ' ');
  }
  return piece;
}

inline std::vector<std::string> decode_pieces(const BpeTable& table) {
  std::vector<std::string> texts;
  texts.reserve(table.pieces.size());
  if (table.is_byte_level) {
    for (const std::string& piece : table.pieces) {
      texts.push_back(decode_byte_level_piece(piece).value_or(piece));
    }
    return texts;
  }
  for (const std::string& piece : table.pieces) texts.push_back(unmark_spaces(piece));
  for (std::size_t byte = 0; byte < table.byte_tokens.size(); ++byte) {
    texts[static_cast<std::size_t>(table.byte_tokens[byte])].assign(1, static_cast<char>(byte));
  }
  return texts;
}

/// Replaces the pieces of `table`, which are in the byte-level alphabet, by their bytes. Any other
/// piece stays as it is, and BPE never produces it.
inline void convert_to_raw_bytes(const JsonField& model, BpeTable& table) {
  table.tokens.clear();
  table.byte_tokens.fill(-1);
  for (std::size_t index = 0; index < table.pieces.size(); ++index) {
    const std::optional<std::string> bytes = decode_byte_level_piece(table.pieces[index]);
    if (!bytes) continue;
    const auto token = static_cast<Token>(index);
    table.pieces[index] = *bytes;
    if (table.ignores_merges) table.tokens.emplace(*bytes, token);
    if (bytes->size() == 1) table.byte_tokens[static_cast<unsigned char>(bytes->front())] = token;
  }
  if (model["unk_token"].is_set() && std::ranges::min(table.byte_tokens) < 0) {
    model["unk_token"].reject("msgla implements only null if a byte has no token");
  }
}

/// An added token either is in the table already, or takes the next free id.
inline void read_added_token(const JsonField& entry, const BpeTable& table,
                             Vocabulary& vocabulary) {
  for (const char* option : {"single_word", "control"}) {
    entry[option].require_one_of({false, nullptr});
  }
  const std::string content = entry["content"].get_text();
  check_token_text(content, entry["content"]);
  const bool is_normalized = entry["normalized"].get_flag_or(false);
  const std::string pattern =
      is_normalized ? vocabulary.pipeline.normalizer.normalize(content) : content;

  const auto found = table.tokens.find(content);
  const bool is_new = found == table.tokens.end();
  const Token token = is_new ? static_cast<Token>(vocabulary.texts.size()) : found->second;
  if (entry["id"].get_int(0) != token) entry["id"].reject(content, " must have id ", token);
  std::string& text =
      is_new ? vocabulary.texts.emplace_back() : vocabulary.texts[static_cast<std::size_t>(token)];
  if (is_new || pattern != content) text = table.is_byte_level ? pattern : unmark_spaces(pattern);
  if (entry["special"].get_flag_or(false)) text.clear();
  (is_normalized ? vocabulary.normalized_added_tokens : vocabulary.raw_added_tokens)
      .add(pattern,
           {token, entry["lstrip"].get_flag_or(false), entry["rstrip"].get_flag_or(false)});
}

/// Adds to `ids` those of `field` that it lacks. The field is null, one id, or a list of them.
inline void read_eos_ids(const JsonField& field, int vocab_size, std::vector<Token>& ids) {
  if (!field.is_set()) return;
  const bool is_list = field.get_json().is_array();
  for (std::size_t i = 0; i < (is_list ? field.size() : 1); ++i) {
    const Token id = (is_list ? field.at(i) : field).get_int(0, vocab_size - 1);
    if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
  }
}

inline Vocabulary read_bpe_vocabulary(const JsonField& file) {
  const JsonField model = file["model"];
  check_model_type(model);
  Vocabulary vocabulary;
  vocabulary.pipeline = read_pipeline(file);
  BpeTable table;
  table.is_byte_level = vocabulary.pipeline.byte_level.has_value();
  check_bpe_options(model, table.is_byte_level);
  table.ignores_merges = model["ignore_merges"].get_flag_or(false);
  read_pieces(model["vocab"], table);
  if (!table.is_byte_level) read_fallback_tokens(model["vocab"], table);
  read_merges(model["merges"], table);

  vocabulary.texts = decode_pieces(table);
  if (const JsonField added = file["added_tokens"]; added.is_set()) {
    for (std::size_t i = 0; i < added.size(); ++i) {
      read_added_token(added.at(i), table, vocabulary);
    }
  }
  if (table.is_byte_level) convert_to_raw_bytes(model, table);
  vocabulary.bpe = std::move(table);
  read_post_processor(file["post_processor"], static_cast<int>(vocabulary.texts.size()),
                      vocabulary.pipeline);
  return vocabulary;
}

inline Vocabulary make_byte_vocabulary(const std::filesystem::path& directory,
                                       int model_vocab_size) {
  constexpr int byte_count = 256;
  if (is_present(directory / "tokenizer.model")) {
    fail(directory.string(), ": has its tokenizer only as a SentencePiece tokenizer.model; ",
         "save_pretrained of transformers' LlamaTokenizerFast converts it to tokenizer.json");
  }
  if (model_vocab_size != byte_count) {
    fail(directory.string(), ": has no tokenizer.json, and vocab_size is ", model_vocab_size,
         ", not the 256 of a model of bytes");
  }
  Vocabulary vocabulary;
  vocabulary.model_vocab_size = byte_count;
  for (int byte = 0; byte < byte_count; ++byte) {
    vocabulary.texts.emplace_back(1, static_cast<char>(byte));
  }
  return vocabulary;
}

inline Vocabulary read_vocabulary(const std::filesystem::path& directory) {
  const JsonDocument config_file(directory / "config.json");
  const JsonField config = config_file.get_root();
  const int model_vocab_size = read_config_key(config, "vocab_size").get<int>();
  if (!is_present(directory / "tokenizer.json")) {
    return make_byte_vocabulary(directory, model_vocab_size);
  }
  const JsonDocument tokenizer_file(directory / "tokenizer.json");
  Vocabulary vocabulary = read_bpe_vocabulary(tokenizer_file.get_root());
  vocabulary.model_vocab_size = model_vocab_size;
  const auto size = static_cast<int>(vocabulary.texts.size());
  if (size > model_vocab_size) config["vocab_size"].reject("the tokenizer has ", size, " tokens");

  // The default of the paper's config is </s> only in the layout of SentencePiece.
  if (config["eos_token_id"].is_missing() && !vocabulary.pipeline.byte_level)
    vocabulary.eos_ids = {2};
  read_eos_ids(config["eos_token_id"], size, vocabulary.eos_ids);
  if (const auto path = directory / "generation_config.json"; is_present(path)) {
    const JsonDocument generation_file(path);
    read_eos_ids(generation_file.get_root()["eos_token_id"], size, vocabulary.eos_ids);
  }
  return vocabulary;
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
