#include <doctest/doctest.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/errors.hpp"
#include "io/files.hpp"
#include "io/recorded_forms.hpp"
#include "msgla/byte_level_bpe.hpp"
#include "msgla/io/tokenizer.hpp"

namespace msgla::test {
namespace {

Json make_byte_level_file(const std::string& form_name) {
  return RecordedForms("byte_level_forms.json").make_file(form_name);
}

std::string repeat_text(const std::string& text, int count) {
  std::string repeated;
  for (int i = 0; i < count; ++i) repeated += text;
  return repeated;
}

TEST_CASE("byte-level BPE: each form gives the results of Python's tokenizers") {
  RecordedForms("byte_level_forms.json").check_all();
}

TEST_CASE("byte-level BPE: version 2 of the format, and a model without a type") {
  Json file = make_byte_level_file("GPT-2");
  const std::string text = "It's  1234567, they'LL say;\r\n";
  const std::vector<Token> expected = load_tokenizer_json(file).encode(text);
  file["model"].erase("type");
  CHECK(load_tokenizer_json(file).encode(text) == expected);

  file["model"]["byte_level"] = true;
  file["pre_tokenizer"] = {{"type", "Split"}};
  file["pre_tokenizer"]["pattern"]["Regex"] = {{"pattern", detail::io::split_regexes[0]},
                                               {"syntax", "fancy_regex"}};
  CHECK(load_tokenizer_json(file).encode(text) == expected);
}

TEST_CASE("byte-level BPE: invalid UTF-8 becomes byte tokens, and there is no default EOS") {
  const Tokenizer tokenizer = load_tokenizer_json(make_byte_level_file("Qwen 2"));
  CHECK(tokenizer.decode(tokenizer.encode("\xffIt e\u0301\xe4\xb8 say\xf0\x9f")) == "�It é� say�");
  CHECK_FALSE(tokenizer.eos());
}

/// Each match of `regex` in the valid UTF-8 `text`, and each gap between matches.
std::vector<std::string_view> split_with_pcre2(std::string_view regex, std::string_view text) {
  std::vector<std::string_view> words;
  const char* end = text.data();
  detail::io::for_each_regex_match(regex, text, [&](std::string_view match, int /*group*/) {
    if (match.data() != end) words.emplace_back(end, match.data());
    words.push_back(match);
    end = match.data() + match.size();
  });
  if (end != text.data() + text.size()) words.emplace_back(end, text.data() + text.size());
  return words;
}

TEST_CASE("byte-level BPE: each pattern splits a text as its regex does") {
  const std::vector<std::string> fragments{
      " ",      " ",      "  ", "\n", "\r",   "\t",     "\u00a0", "\u3000",
      "\u0085", "'",      "'",  "s",  "S",    "\u017f", "t",      "re",
      "VE",     "m",      "lL", "ll", "d",    "Azaz",   "é",      "世",
      "\u0301", "\u093f", "1",  "23", "½",    "٣",      "😀",     "!",
      "@",      "[",      "`",  "{",  "\x7f", "\u200d", "𝐀",      "internationalization"};
  std::mt19937 random(1);
  for (std::size_t index = 0; index < detail::io::split_regexes.size(); ++index) {
    const detail::io::WordSplitter splitter(static_cast<detail::io::SplitPattern>(index),
                                            detail::io::get_character_classes());
    for (int trial = 0; trial < 100; ++trial) {
      std::string text;
      for (int i = 0; i < 4 * trial; ++i) text += fragments[random() % fragments.size()];
      std::vector<std::string_view> words;
      std::vector<std::size_t> sizes(text.size());
      std::string_view rest = text;
      for (const std::size_t size : splitter.split(text, sizes)) {
        words.push_back(rest.substr(0, size));
        rest.remove_prefix(size);
      }
      INFO(detail::io::split_regexes[index], " on ", text);
      REQUIRE((words == split_with_pcre2(detail::io::split_regexes[index], text)));
    }
  }
}

TEST_CASE("byte-level BPE: a cached word has the tokens of that word alone") {
  TempDirectory directory;
  directory.write("config.json", "{}");
  directory.write("tokenizer.json", make_byte_level_file("GPT-2").dump());
  const Tokenizer tokenizer(directory.path());
  const detail::io::Vocabulary vocabulary = detail::io::read_vocabulary(directory.path());
  REQUIRE(vocabulary.bpe);
  detail::io::BpeEncoder encoder(*vocabulary.bpe, false);  // NOLINT(*-unchecked-optional-access)
  std::mt19937 random(1);
  for (int call = 0; call < 2; ++call) {
    std::string text;
    std::vector<Token> expected;
    // Some repeat, some share an entry, some are too long, and together they fill the arena.
    for (int i = 0; i < 5000; ++i) {
      std::string word = " " + std::string(random() % (i % 4 == 0 ? 20 : 270), 'q');
      for (int j = 0; j <= i % 2; ++j) word += static_cast<char>('a' + random() % 26);
      text += word;
      encoder.encode_word(word, expected);
    }
    CHECK((tokenizer.encode(text) == expected));
  }
}

TEST_CASE("byte-level BPE: long runs take linear time") {
  const Tokenizer tokenizer = load_tokenizer_json(make_byte_level_file("Qwen 2"));
  constexpr int count = 100'000;
  for (const char* unit : {" ", "\n ", "a", "1", "=", "世"}) {
    const std::string text = repeat_text(unit, count) + "x";
    CHECK((tokenizer.decode(tokenizer.encode(text)) == text));
  }
  CHECK(tokenizer.encode(repeat_text("a\xff", count)).size() == 2 * count);
  // NFC sorts these marks by their combining classes, 230 and 220.
  CHECK((tokenizer.decode(tokenizer.encode(repeat_text("\u0307\u0323", count))) ==
         repeat_text("\u0323", count) + repeat_text("\u0307", count)));
}

TEST_CASE("byte-level BPE: other steps are rejected by name") {
  const std::map<std::string, std::string> messages{
      {R"({"normalizer": {"type": "NFKC"}})", R"(normalizer is {"type":"NFKC"})"},
      {R"({"decoder": null})", "decoder is missing, but msgla implements only ByteLevel"},
      {R"({"post_processor": {"type": "RobertaProcessing"}})", "RobertaProcessing"},
      {R"({"model": {"byte_fallback": true}})", "model.byte_fallback is true"},
      {R"({"model": {"unk_token": "a"}})", "only null if a byte has no token"}};
  for (const auto& [patch, message] : messages) {
    Json file = make_byte_level_file("Qwen 2");
    file.merge_patch(Json::parse(patch));
    check_error([&] { return load_tokenizer_json(file); }, message);
  }
  const std::map<std::string, std::string> split_messages{
      {R"({"pattern": {"Regex": "(a*)*b"}})", "only the regexes of GPT-2, Llama 3 and Qwen"},
      {R"({"pattern": {"Regex": null, "String": " "}})", R"(pattern is {"String":" "})"},
      {R"({"behavior": "Removed"})", R"(behavior is "Removed")"},
      {R"({"invert": true})", "invert is true"},
      {R"({"type": "Punctuation", "pattern": null})", R"("type":"Punctuation")"}};
  for (const auto& [patch, message] : split_messages) {
    Json file = make_byte_level_file("Qwen 2");
    file["pre_tokenizer"]["pretokenizers"][0].merge_patch(Json::parse(patch));
    check_error([&] { return load_tokenizer_json(file); }, message);
  }
}

TEST_CASE("byte-level BPE: without its header, only a form with no regex loads") {
  const auto* const support = std::exchange(detail::unicode_support, nullptr);
  check_error([] { return load_tokenizer_json(make_byte_level_file("GPT-2")); },
              "include <msgla/byte_level_bpe.hpp>");
  CHECK_NOTHROW(load_tokenizer_json(make_byte_level_file("no regex")));
  detail::unicode_support = support;
}

}  // namespace
}  // namespace msgla::test
