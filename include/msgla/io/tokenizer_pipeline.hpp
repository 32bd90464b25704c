// The steps of a tokenizer.json around its BPE model: normalizer, pre-tokenizer, post-processor and
// decoder. Except in byte-level BPE, each space becomes U+2581, the space mark; those forms differ
// in where another mark is prepended.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "msgla/core/token.hpp"
#include "msgla/io/bpe.hpp"
#include "msgla/io/byte_level.hpp"
#include "msgla/io/json.hpp"
#include "msgla/io/step_reader.hpp"
#include "msgla/io/unicode_support.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

inline bool starts_with_space(std::string_view text) {
  return text.starts_with(' ') || text.starts_with(space_mark);
}

/// Runs on each segment between the added tokens that are not normalized.
struct Normalizer {
  bool prepends_mark = false;
  bool replaces_spaces = false;
  bool doubles_leading_mark = false;
  NormalizeFunction normalize_nfc = nullptr;  // only in byte-level BPE, which has no marks

  /// The marks that `normalize` puts before the nonempty `text`.
  [[nodiscard]] int count_prefix_marks(std::string_view text) const {
    const bool doubles = doubles_leading_mark && (prepends_mark || starts_with_space(text));
    return (prepends_mark ? 1 : 0) + (doubles ? 1 : 0);
  }

  [[nodiscard]] std::string normalize(std::string_view text) const {
    if (normalize_nfc != nullptr) return normalize_nfc(text);
    std::string normalized;
    for (int i = count_prefix_marks(text); i > 0; --i) normalized += space_mark;
    if (!replaces_spaces) return normalized.append(text);
    for (const char& byte : text) {
      normalized += byte == ' ' ? space_mark : std::string_view(&byte, 1);
    }
    return normalized;
  }
};

/// The Metaspace pre-tokenizer. It runs on each segment between added tokens of either kind.
struct Metaspace {
  enum class PrependScheme { never, first, always };
  PrependScheme prepend_scheme = PrependScheme::never;
  bool split = false;  // each mark starts a word, and no merge crosses words

  [[nodiscard]] bool prepends_mark(std::string_view segment, bool is_text_start) const {
    return !starts_with_space(segment) &&
           (prepend_scheme == PrependScheme::always ||
            (prepend_scheme == PrependScheme::first && is_text_start));
  }
};

struct TokenizerPipeline {
  Normalizer normalizer;
  Metaspace metaspace;
  std::optional<ByteLevelPreTokenizer> byte_level;  // instead of `metaspace`
  std::optional<Token> prefix_token;                // the post-processor's, before the text: BOS
  std::optional<Token> suffix_token;                // and after the text: EOS, under add_eos_token
  bool strips_leading_space = false;                // in decoding
};

/// `scheme_key` is prepend_scheme, except in the piece normalizer of format version 2.
inline Metaspace::PrependScheme read_prepend_scheme(const JsonField& metaspace,
                                                    std::string_view scheme_key) {
  metaspace["replacement"].require_one_of({space_mark});
  metaspace["whitespace_match"].require_one_of({nullptr, "only_space"});
  metaspace[scheme_key].require_one_of({"always", "first", "never", nullptr});
  const std::string scheme = metaspace[scheme_key].get_text_or("always");
  if (scheme == "never" || metaspace["add_prefix_space"].get_json() == Json(false)) {
    return Metaspace::PrependScheme::never;
  }
  return scheme == "first" ? Metaspace::PrependScheme::first : Metaspace::PrependScheme::always;
}

/// Version 2 of the format divides Metaspace into a piece normalizer and a Split.
inline std::optional<Metaspace> read_metaspace(const JsonField& file) {
  StepReader piece_steps(file["piece_normalizer"], "piece_normalizers");
  StepReader steps(file["pre_tokenizer"], "pretokenizers");
  std::optional<Metaspace> metaspace;
  if (const auto piece_step = piece_steps.accept_type("Metaspace")) {
    metaspace = {read_prepend_scheme(*piece_step, "prepend"),
                 steps.accept(R"({"type": "Split", "pattern": {"String": "\u2581"},
                                  "behavior": "MergedWithNext", "invert": false})")};
  } else if (const auto step = steps.accept_type("Metaspace")) {
    metaspace = {read_prepend_scheme(*step, "prepend_scheme"),
                 (*step)["split"].get_json() != Json(false)};
  }
  piece_steps.finish("Metaspace");
  steps.finish("Metaspace");
  return metaspace;
}

inline Normalizer read_normalizer(const JsonField& component, bool has_metaspace) {
  StepReader steps(component, "normalizers");
  Normalizer normalizer;
  normalizer.prepends_mark = steps.accept(R"({"type": "Prepend", "prepend": "\u2581"})");
  normalizer.replaces_spaces =
      steps.accept(R"({"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"})");
  // transformers 5 adds this step when it converts a SentencePiece model.
  normalizer.doubles_leading_mark =
      normalizer.replaces_spaces && (steps.accept(R"({"type": "Replace", "content": "\u2581\u2581",
                        "pattern": {"Regex": "\\A\u2581"}})") ||
                                     steps.accept(R"({"type": "Replace", "content": "\u2581\u2581",
                        "pattern": {"Regex": {"pattern": "\\A\u2581", "syntax": "oniguruma"}}})"));
  steps.finish("Prepend of U+2581, then Replace of spaces by it, or else a Metaspace pre_tokenizer",
               normalizer.replaces_spaces || has_metaspace);
  return normalizer;
}

/// Returns whether the decoder strips the text's leading space.
inline bool read_decoder(const JsonField& component) {
  StepReader steps(component, "decoders");
  const std::optional<JsonField> metaspace = steps.accept_type("Metaspace");
  const bool restores_spaces =
      metaspace ||
      steps.accept(R"({"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "})");
  steps.accept_type("ByteFallback");
  const bool strips = steps.accept_type("Fuse") && !metaspace &&
                      steps.accept(R"({"type": "Strip", "content": " ", "start": 1, "stop": 0})");
  steps.finish("Replace of U+2581 by a space or Metaspace, then ByteFallback, Fuse and Strip",
               restores_spaces);
  if (!metaspace) return strips;
  return read_prepend_scheme(*metaspace, "prepend_scheme") != Metaspace::PrependScheme::never;
}

/// A template's items are {"SpecialToken": ...} and {"Sequence": ...} in version 1 of the format,
/// and {"ids": ...} and {"seq": ...} in version 2.
inline void read_template(const JsonField& processor, int vocab_size, TokenizerPipeline& pipeline) {
  const JsonField items = processor["single"];
  const auto is_text = [&](std::size_t i) {
    return i < items.size() && (items.at(i)["Sequence"].is_set() || items.at(i)["seq"].is_set());
  };
  const auto read_token = [&](std::size_t i) {
    const JsonField named = items.at(i)["SpecialToken"];
    const JsonField ids = named.is_set()
                              ? processor["special_tokens"][named["id"].get_text()]["ids"]
                              : items.at(i)["ids"];
    if (ids.size() != 1) ids.reject("it must be one token");
    return ids.at(0).get_int(0, vocab_size - 1);
  };
  const std::size_t text_index = is_text(0) ? 0 : 1;
  if (!is_text(text_index) || is_text(text_index + 1) || items.size() > text_index + 2) {
    items.reject("msgla implements only the text, with at most one token on each side");
  }
  if (text_index == 1) pipeline.prefix_token = read_token(0);
  if (items.size() == text_index + 2) pipeline.suffix_token = read_token(text_index + 1);
}

inline TokenizerPipeline read_byte_level_pipeline(const JsonField& file) {
  TokenizerPipeline pipeline;
  StepReader normalizers(file["normalizer"], "normalizers");
  const std::optional<JsonField> nfc = normalizers.accept_type("NFC");
  normalizers.finish("NFC for byte-level BPE");
  file["piece_normalizer"].require_one_of({nullptr});
  StepReader decoders(file["decoder"], "decoders");
  decoders.finish("ByteLevel for byte-level BPE", decoders.accept_type("ByteLevel").has_value());
  pipeline.byte_level.emplace(file["pre_tokenizer"]);
  if (nfc) pipeline.normalizer.normalize_nfc = require_unicode_support(*nfc).normalize_nfc;
  return pipeline;
}

/// All but the post-processor, whose ids need the vocabulary: see `read_post_processor`.
inline TokenizerPipeline read_pipeline(const JsonField& file) {
  if (ByteLevelPreTokenizer::is_used_by(file)) return read_byte_level_pipeline(file);
  if (const JsonField flag = file["model"]["byte_fallback"]; !flag.get_flag_or(false)) {
    flag.reject("msgla implements only BPE with byte fallback or a ByteLevel pre_tokenizer");
  }
  const std::optional<Metaspace> metaspace = read_metaspace(file);
  TokenizerPipeline pipeline;
  pipeline.normalizer = read_normalizer(file["normalizer"], metaspace.has_value());
  pipeline.metaspace = metaspace.value_or(Metaspace{});
  pipeline.strips_leading_space = read_decoder(file["decoder"]);
  return pipeline;
}

inline void read_post_processor(const JsonField& component, int vocab_size,
                                TokenizerPipeline& pipeline) {
  StepReader steps(component, "processors");
  steps.accept_type("ByteLevel");  // changes only offsets
  if (const auto step = steps.accept_type("TemplateProcessing")) {
    read_template(*step, vocab_size, pipeline);
  }
  steps.finish("ByteLevel and TemplateProcessing");
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
