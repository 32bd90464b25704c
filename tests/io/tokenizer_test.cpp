#include "msgla/io/tokenizer.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "io/errors.hpp"
#include "io/files.hpp"
#include "io/recorded_forms.hpp"
#include "msgla/io/load.hpp"
#include "msgla/io/safetensors.hpp"
#include "support/data.hpp"

namespace msgla::test {
namespace {

using Pieces = std::vector<std::string>;
using Merges = std::vector<std::pair<std::string, std::string>>;

constexpr Token bos = 1;
constexpr Token eos = 2;
constexpr Token get_byte_token(int byte) { return 3 + byte; }

constexpr const char* base_json = R"({
  "added_tokens": [{"id": 1, "content": "<s>", "special": true, "normalized": false},
                   {"id": 2, "content": "</s>", "special": true, "normalized": false}],
  "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "post_processor": {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"<s>": {"ids": [1]}}},
  "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
      {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "byte_fallback": true, "vocab": {"<unk>": 0, "<s>": 1, "</s>": 2}}})";

/// A tokenizer.json with the given merges. Tests alter it before they load it.
struct SampleTokenizer {
  explicit SampleTokenizer(const Merges& merges = {
                               {"a", "b"}, {"▁", "ab"}, {"b", "c"}, {"▁", "é"}}) {
    constexpr const char* hex = "0123456789ABCDEF";
    for (int byte = 0; byte < 256; ++byte) {
      add({'<', '0', 'x', hex[byte / 16], hex[byte % 16], '>'});
    }
    for (const char* character : {"▁", "a", "b", "c"}) add(character);
    file["model"]["merges"] = Json::array();
    for (const auto& [left, right] : merges) {
      for (const std::string& piece : {left, right, left + right}) add(piece);
      file["model"]["merges"].push_back(Pieces{left, right});
    }
  }

  void add(const std::string& piece) {
    Json& vocab = file["model"]["vocab"];
    vocab.emplace(piece, vocab.size());
  }

  /// BOS, then the pieces' ids.
  [[nodiscard]] std::vector<Token> get_ids(const Pieces& pieces) const {
    std::vector<Token> tokens{bos};
    for (const std::string& piece : pieces) tokens.push_back(file["model"]["vocab"].at(piece));
    return tokens;
  }

  [[nodiscard]] Tokenizer read() const {
    TempDirectory directory;
    directory.write("config.json", config.dump());
    directory.write("tokenizer.json", file.dump());
    if (!generation_config.is_null()) {
      directory.write("generation_config.json", generation_config.dump());
    }
    return load<Tokenizer>(directory.path());
  }

  Json config = Json::object();
  Json generation_config;
  Json file = Json::parse(base_json);
};

/// BPE as it is defined, over the entire text at once.
Pieces merge_reference(const std::string& text, const Merges& merges) {
  Pieces pieces{"▁"};
  for (const char character : text) {
    pieces.push_back(character == ' ' ? "▁" : std::string{character});
  }
  for (auto merge = merges.begin(); merge != merges.end();) {
    const auto left = std::ranges::adjacent_find(
        pieces, [&](auto& a, auto& b) { return a == merge->first && b == merge->second; });
    if (left == pieces.end()) {
      ++merge;
    } else {
      *left += merge->second;
      pieces.erase(left + 1);
      merge = merges.begin();
    }
  }
  return pieces;
}

TEST_CASE("tokenizer: merges by rank, after BOS and a leading space") {
  const SampleTokenizer sample;
  const Tokenizer tokenizer = sample.read();
  CHECK(tokenizer.size() == 3 + 256 + 4 + 5);
  CHECK(tokenizer.bos() == bos);
  CHECK(tokenizer.eos() == eos);
  CHECK(tokenizer.encode("") == sample.get_ids({}));
  CHECK(tokenizer.encode("abc bc") == sample.get_ids({"▁ab", "c", "▁", "bc"}));
  CHECK(tokenizer.encode(" é") == sample.get_ids({"▁", "▁é"}));
}

TEST_CASE("tokenizer: unknown characters and invalid UTF-8 fall back to bytes") {
  const SampleTokenizer sample;
  const Tokenizer tokenizer = sample.read();
  CHECK(tokenizer.encode("ü\r\n") == sample.get_ids({"▁", "<0xC3>", "<0xBC>", "<0x0D>", "<0x0A>"}));
  CHECK(tokenizer.encode("\xe2\x96"
                         "ab\xff") == sample.get_ids({"▁", "<0xE2>", "<0x96>", "ab", "<0xFF>"}));
}

TEST_CASE("tokenizer: added tokens are matched first, the longest at each offset") {
  SampleTokenizer sample;
  CHECK(sample.read().encode("ab</s>ab<s><") ==
        sample.get_ids({"▁ab", "</s>", "▁ab", "<s>", "▁", "<0x3C>"}));

  const Token added = sample.read().size();
  sample.file["added_tokens"].push_back({{"id", added}, {"content", "<s>!"}});
  const Tokenizer tokenizer = sample.read();
  CHECK(tokenizer.encode("<s>!<s>") == std::vector{bos, added, bos});
  CHECK(tokenizer.decode(std::vector{bos, added, eos}) == "<s>!");
}

TEST_CASE("tokenizer: windows give the result of merging the entire text") {
  std::mt19937 random(1);
  for (int iteration = 0; iteration < 100; ++iteration) {
    Pieces pieces{"a", "b", "▁"};
    Merges merges;
    while (merges.size() < 30) {
      const std::size_t left = random() % pieces.size();
      const std::pair merge{pieces[left], pieces[random() % pieces.size()]};
      if (std::ranges::find(merges, merge) != merges.end()) continue;
      merges.push_back(merge);
      if (merge.first.size() < 4) pieces.push_back(merge.first + merge.second);
    }
    if (iteration % 2 == 1) std::ranges::shuffle(merges, random);
    std::string text;
    while (text.size() < 200) text.append(1 + random() % 3, "ab "[random() % 3]);

    const SampleTokenizer sample(merges);
    CHECK(sample.read().encode(text) == sample.get_ids(merge_reference(text, merges)));
  }
}

TEST_CASE("tokenizer: one more character can change tokens many windows before it") {
  // Pairs further right rank first, so the last character decides how all others pair up.
  std::string text;
  Merges merges;
  for (char character = '!'; character <= '~'; ++character) {
    if (!text.empty()) {
      merges.emplace(merges.begin(), std::string{text.back()}, std::string{character});
    }
    text += character;
  }
  const SampleTokenizer sample(merges);
  const Tokenizer tokenizer = sample.read();
  for (const std::string& part : {text, text.substr(0, text.size() - 1)}) {
    CHECK(tokenizer.encode(part) == sample.get_ids(merge_reference(part, merges)));
  }
}

TEST_CASE("tokenizer: a long line with no word boundary") {
  const SampleTokenizer sample({{"a", "a"}, {"aa", "aa"}});
  std::vector<Token> expected = sample.get_ids({"▁"});
  expected.insert(expected.end(), 250'000, sample.get_ids({"aaaa"}).back());
  CHECK(sample.read().encode(std::string(1'000'000, 'a')) == expected);
}

TEST_CASE("tokenizer: decoding inverts encoding, and gives valid UTF-8") {
  const Tokenizer tokenizer = SampleTokenizer().read();
  for (const char* text : {"", " ", "  ab c ", "é 日本語 🦜\r\n", "\ufeffab"}) {
    CHECK(tokenizer.decode(tokenizer.encode(text)) == text);
  }
  const std::map<std::string, std::string> replacements{{"a\xff", "a�"},
                                                        {"\xf0\x9f"
                                                         "c",
                                                         "�c"},
                                                        {"c\xf0\x9f\xa6", "c�"},
                                                        {"\xc0\x80", "��"},
                                                        {"\xe0\x80\x80", "���"},
                                                        {"\xed\xa0\x80", "���"},
                                                        {"\xf4\x90\x80\x80", "����"}};
  for (const auto& [invalid, text] : replacements) {
    CHECK(tokenizer.decode(tokenizer.encode(invalid)) == text);
  }
}

TEST_CASE("tokenizer: padding ids decode to nothing, and ids outside vocab_size are errors") {
  SampleTokenizer sample;
  sample.config["vocab_size"] = 300;
  const Tokenizer tokenizer = sample.read();
  const Token word = sample.get_ids({"▁ab"}).back();
  CHECK(tokenizer.eos().vocab_size() == 268);
  CHECK(tokenizer.decode(std::vector<Token>{268, word, 299, word}) == "ab ab");
  check_error([&] { return tokenizer.decode(std::vector<Token>{-1}); }, "token -1 is outside");
  check_error([&] { return tokenizer.decode(std::vector<Token>{300}); },
              "token 300 is outside the vocabulary of 300 tokens");
}

TEST_CASE("tokenizer: the EOS ids are those of config.json and generation_config.json") {
  SampleTokenizer sample;
  sample.config["eos_token_id"] = {2, 13};
  CHECK(sample.read().eos() == EosTokens{2, 13});
  sample.generation_config = {{"eos_token_id", {14, 2}}};
  CHECK(sample.read().eos() == EosTokens{2, 13, 14});
  sample.config["eos_token_id"] = nullptr;
  sample.generation_config = {{"eos_token_id", 14}};
  CHECK(sample.read().eos() == EosTokens{14});
  sample.generation_config = {{"eos_token_id", {2, 268}}};
  check_error([&] { return sample.read(); }, "generation_config.json: eos_token_id[1] is 268");
}

TEST_CASE("tokenizer: each form of tokenizer.json gives the results of Python's tokenizers") {
  RecordedForms("tokenizer_forms.json").check_all();
}

TEST_CASE("tokenizer: add_prefix_space false overrides the prepend_scheme of older files") {
  SampleTokenizer sample;
  sample.file.merge_patch(Json::parse(R"({"normalizer": null, "pre_tokenizer": {"type": "Metaspace",
      "replacement": "▁", "add_prefix_space": false, "prepend_scheme": "always"}})"));
  CHECK(sample.read().encode("ab ab") == sample.get_ids({"ab", "▁ab"}));
}

TEST_CASE("tokenizer: stripping whitespace takes linear time") {
  SampleTokenizer sample;
  const Token newline = sample.read().size();
  sample.file["added_tokens"].push_back(
      {{"id", newline}, {"content", "\n"}, {"lstrip", true}, {"rstrip", true}});
  CHECK(sample.read().encode(std::string(100'000, '\n')).size() == 1 + 100'000);
}

TEST_CASE("tokenizer: a stream gives complete characters, and continues a prompt") {
  const SampleTokenizer sample;
  const Tokenizer tokenizer = sample.read();
  const Token word = sample.get_ids({"▁ab"}).back();

  Tokenizer::Stream stream{tokenizer};
  CHECK(stream.push(bos).empty());
  CHECK(stream.push(word) == "ab");
  for (const int byte : {0xf0, 0x9f, 0xa6}) CHECK(stream.push(get_byte_token(byte)).empty());
  CHECK(stream.push(get_byte_token(0x9c)) == "🦜");
  CHECK(stream.flush().empty());
  CHECK(stream.push(get_byte_token(0xf0)).empty());
  CHECK(stream.flush() == "�");

  CHECK(Tokenizer::Stream(tokenizer, tokenizer.encode("c")).push(word) == " ab");
  CHECK(Tokenizer::Stream(tokenizer, tokenizer.encode("")).push(word) == "ab");
}

TEST_CASE("tokenizer: a model of bytes") {
  TempDirectory directory;
  directory.write("config.json", R"({"vocab_size": 256})");
  const auto tokenizer = load<Tokenizer>(directory.path());
  CHECK(tokenizer.size() == 256);
  CHECK_FALSE(tokenizer.eos());
  CHECK(tokenizer.encode("").empty());
  CHECK(tokenizer.encode(" é") == std::vector<Token>{' ', 0xc3, 0xa9});
  CHECK(tokenizer.decode(tokenizer.encode(" é<s>")) == " é<s>");

  directory.write("config.json", R"({"vocab_size": 300})");
  check_error([&] { return load<Tokenizer>(directory.path()); },
              "has no tokenizer.json, and vocab_size is 300");
  directory.write("tokenizer.model", "");
  check_error([&] { return load<Tokenizer>(directory.path()); }, "only as a SentencePiece");
  directory.write("tokenizer.json", lfs_pointer);
  check_error([&] { return load<Tokenizer>(directory.path()); }, "is a Git LFS pointer");
}

TEST_CASE("tokenizer: older merges, no BOS, no EOS") {
  SampleTokenizer sample;
  sample.file["model"]["merges"] = {"a b", "▁ ab"};
  sample.file["post_processor"] = nullptr;
  sample.config["eos_token_id"] = nullptr;
  const Tokenizer tokenizer = sample.read();
  CHECK(tokenizer.encode("ab") == std::vector{sample.get_ids({"▁ab"}).back()});
  CHECK_FALSE(tokenizer.eos());
}

TEST_CASE("tokenizer: version 2 of the format, with a template that appends EOS") {
  SampleTokenizer sample({{"a", "b"}, {"▁", "▁"}, {"▁", "ab"}});
  sample.file.update(Json::parse(R"({"normalizer": null,
      "piece_normalizer": {"type": "Metaspace", "replacement": "▁", "prepend": "first",
                           "whitespace_match": "only_space"},
      "pre_tokenizer": {"type": "Split", "pattern": {"String": "▁"}, "behavior": "MergedWithNext",
                        "invert": false},
      "post_processor": {"type": "TemplateProcessing",
                         "single": [{"ids": [1]}, {"seq": "A"}, {"ids": [2]}]}})"));
  const Tokenizer tokenizer = sample.read();
  CHECK(tokenizer.encode("ab  ab<s>ab") ==
        sample.get_ids({"▁ab", "▁", "▁ab", "<s>", "ab", "</s>"}));
  CHECK(tokenizer.encode_prompt("ab") == sample.get_ids({"▁ab"}));
}

TEST_CASE("tokenizer: other tokenizer types and invalid files are rejected by name") {
  const std::map<std::string, std::string> messages{
      {R"({"model": {"type": "Unigram"}})", R"(model.type is "Unigram")"},
      {R"({"model": {"byte_fallback": false}})", "model.byte_fallback is false"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout is 0.1"},
      {R"({"model": {"ignore_merges": true}})", "model.ignore_merges is true"},
      {R"({"model": {"type": null, "merges": null, "vocab": []}})", "keys describe Unigram"},
      {R"({"model": {"type": null, "merges": null}})", "keys describe WordLevel"},
      {R"({"model": {"type": null, "merges": null, "max_input_chars_per_word": 100}})",
       "keys describe WordPiece"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", R"(pre_tokenizer is {"type":"Whitespace"})"},
      {R"({"normalizer": null})", "normalizer is missing"},
      {R"({"decoder": null})", "decoder is missing"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "and TemplateProcessing"},
      {R"({"normalizer": {"normalizers": [{"type": "NFKC"}]}})", R"([0] is {"type":"NFKC"})"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "_"}})", R"(replacement is "_")"},
      {R"({"post_processor": {"single": [{"Sequence": {}}, {}, {}]}})",
       "at most one token on each"},
      {R"({"added_tokens": [{"id": 1, "content": "<s>", "single_word": true}]})", "single_word is"},
      {R"({"added_tokens": [{"id": 9, "content": "<s>"}]})", "<s> must have id 1"},
      {R"({"added_tokens": [{"id": 9, "content": ""}]})", "must not be empty"},
      {R"({"model": {"vocab": {"a": 999}}})", "model.vocab.a is 999"},
      {R"({"model": {"vocab": {"a": 0}}})", "<unk> has the same id"},
      {R"({"model": {"vocab": {"<0x00>": null, "x": 3}}})", "a token for every byte"},
      {R"({"model": {"merges": ["ab"]}})", "it must name two tokens"},
      {R"({"model": {"merges": ["c a"]}})", "ca is not in the vocabulary"}};
  for (const auto& [patch, message] : messages) {
    SampleTokenizer sample;
    sample.file.merge_patch(Json::parse(patch));
    check_error([&] { return sample.read(); }, message);
  }
  check_error([] { return SampleTokenizer(Merges{{"a", "<0x41>"}}).read(); },
              "no merges of byte tokens");
  const auto load_with_token_size = [](std::size_t bytes) {
    SampleTokenizer modified;
    modified.add(std::string(bytes, 'a'));
    return modified.read();
  };
  CHECK(load_with_token_size(1024).size() == 269);
  check_error([&] { return load_with_token_size(1025); }, "a token must have at most 1024 bytes");

  SampleTokenizer sample;
  sample.config["vocab_size"] = 256;
  check_error([&] { return sample.read(); }, "vocab_size is 256, but the tokenizer has 268 tokens");
}

TEST_SUITE("large") {
  TEST_CASE("tokenizer: one line of 50 MB") {
    const SampleTokenizer sample;
    const std::vector<Token> unit =
        sample.get_ids({"▁ab", "c", "<0xF0>", "<0x9F>", "<0xA6>", "<0x9C>", "bc"});
    std::string line;
    std::vector<Token> expected{bos};
    while (line.size() < 50'000'000) {
      line += "abc🦜bc ";
      expected.insert(expected.end(), unit.begin() + 1, unit.end());
    }
    line.pop_back();
    const Tokenizer tokenizer = sample.read();
    CHECK((tokenizer.encode(line) == expected));
    CHECK((tokenizer.decode(expected) == line));
  }
}

TEST_SUITE("reference") {
  TEST_CASE("tokenizer: a novel gives the recorded tokens") {
    const auto tokenizer = load<Tokenizer>(get_data_directory() / "models/bpe-s124");
    std::ifstream file(get_data_directory() / "text/valid.txt", std::ios::binary);
    const std::string text{std::istreambuf_iterator<char>(file), {}};
    std::vector<Token> tokens = tokenizer.encode(text);
    CHECK(tokens.size() == 95148);
    CHECK(tokenizer.decode(tokens) == text);

    const SafeTensors recorded(get_data_directory() / "models/bpe-s124/expected.safetensors");
    tokens.resize(2049);
    CHECK(tokens == recorded.read<std::int32_t>("tokens"));
  }

  TEST_CASE("tokenizer: gives the ids of Python's tokenizers") {
    const auto tokenizer = load<Tokenizer>(get_data_directory() / "models/bpe-s124");
    CHECK(tokenizer.encode("Привет, 世界") ==
          std::vector<Token>{1, 11824, 8496, 28725, 28705, 30050, 29822});
    CHECK(tokenizer.encode("नमस्ते") ==
          std::vector<Token>{1, 28705, 29540, 29672, 29671, 29300, 29708, 29586});
    CHECK(tokenizer.encode("a🦜 😀") ==
          std::vector<Token>{1, 264, 243, 162, 169, 159, 28705, 30575});
    CHECK(tokenizer.encode("x;\r\n\ty\r\n") ==
          std::vector<Token>{1, 1318, 1271, 13, 12, 28724, 28801, 13});
    CHECK(tokenizer.encode("\ufeffمرحبا 👩\u200d🚀") ==
          std::vector<Token>{1, 28705, 31759, 28954, 28947, 29100, 28983, 28915, 28705, 243, 162,
                             148, 172, 29274, 30012});
    CHECK(tokenizer.encode("<s>one</s> two<unk>") ==
          std::vector<Token>{1, 1, 624, 2, 28705, 989, 0});
    CHECK(tokenizer.encode("   ▁ <0x41>") ==
          std::vector<Token>{1, 355, 523, 28734, 28744, 28781, 28740, 28767});
  }
}

}  // namespace
}  // namespace msgla::test
