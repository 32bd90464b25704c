// The tokens that choice and last-word score, with a tokenizer that merges across words' spaces.
#include "questions.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <format>
#include <limits>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "io/errors.hpp"
#include "io/files.hpp"
#include "recall.hpp"
#include "tiny_run.hpp"

namespace msgla::test {
namespace {

/// Its template also appends a token, which must not end a context.
Tokenizer make_tokenizer() {
  Json file = Json::parse(R"({
    "added_tokens": [{"id": 0, "content": "<s>", "special": true, "normalized": false}],
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [0]}},
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}},
                   {"SpecialToken": {"id": "<s>"}}]},
    "decoder": {"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
        {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    "model": {"type": "BPE", "byte_fallback": true, "vocab": {"<s>": 0},
        "merges": [["a", "b"], ["▁", "a"], ["a", "a"], ["aa", "aa"], ["▁", "▁"], ["b", "ab"]]}})");
  Json& vocab = file["model"]["vocab"];
  for (int byte = 0; byte < 256; ++byte) vocab.emplace(std::format("<0x{:02X}>", byte), byte + 1);
  for (const char* piece : {"▁", "a", "b", "ab", "▁a", "aa", "aaaa", "▁▁", "bab"}) {
    vocab.emplace(piece, vocab.size());
  }
  TempDirectory temp;
  temp.write("config.json", "{}");
  temp.write("tokenizer.json", file.dump());
  return Tokenizer(temp.path());
}

/// The context and the scored tokens of each continuation.
using TokenPairs = std::vector<std::pair<std::vector<Token>, std::vector<Token>>>;

template <class Command>
TokenPairs encode_item(const Json& item) {
  TempDirectory temp;
  Command command;
  command.file = temp.write("task", item.dump());
  const lm::Questions questions = lm::read_questions(command, make_tokenizer());
  TokenPairs pairs;
  for (const auto& [context, tokens] : questions.get_continuations()) {
    pairs.emplace_back(std::vector(context.begin(), context.end()),
                       std::vector(tokens.begin(), tokens.end()));
  }
  return pairs;
}

TokenPairs encode_choices(const Json& context, const std::vector<std::string>& choices) {
  return encode_item<lm::Choice>({{"context", context}, {"choices", choices}, {"answer", 0}});
}

TEST_CASE("a space gives the same tokens at the end of the context and at the start of a choice") {
  const TokenPairs expected = encode_choices("b", {" a", " 7"});
  CHECK(encode_choices("b ", {"a", "7"}) == expected);
  CHECK(encode_choices(Json::array({"b ", "b "}), {"a", "7"}) == expected);
  CHECK(encode_choices(Json::array({"b ", "a "}), {"7", "7"}) ==
        encode_choices(Json::array({"b", "a"}), {" 7", " 7"}));
  CHECK(encode_item<lm::LastWord>({{"text", "b  a"}})[0] == encode_choices("b", {"  a", "7"})[0]);

  TempDirectory temp;
  const auto prompts =
      lm::read_prompts(temp.write("task", R"({"context": "b ", "answer": "a"})"), make_tokenizer());
  CHECK(prompts[0].context == expected[0].first);
}

TEST_CASE("if one choice merges with the context's last token, all are scored from before it") {
  CHECK(encode_choices("7a", {"b", "7"}) == encode_choices("7", {"ab", "a7"}));
}

TEST_CASE("a long context and a continuation get the tokens of their concatenation") {
  const Tokenizer tokenizer = make_tokenizer();
  std::minstd_rand random;
  for (const std::vector<std::string>& alphabet :
       {std::vector<std::string>{"a", "b", " ", "é", "<s", ">"}, {"a"}, {" "}}) {
    const auto generate_text = [&](std::size_t size) {
      std::string text;
      while (text.size() < size) text += alphabet[random() % alphabet.size()];
      return text;
    };
    for (std::size_t size = 1022; size < 2600; size += 211) {
      const std::string context = generate_text(size);
      const std::string continuation = generate_text(3);
      const lm::ContextEncoder encoder(tokenizer, context);
      auto [prefix_size, tokens] = encoder.encode(continuation);
      const auto prefix = encoder.get_context_tokens().first(prefix_size);
      tokens.insert(tokens.begin(), prefix.begin(), prefix.end());
      CHECK((tokens == tokenizer.encode_prompt(context + continuation)));
    }
  }
}

TEST_CASE("the choices of an item share one copy of its context") {
  TempDirectory temp;
  lm::Choice command;
  command.file = temp.write("task", R"({"context": "b a", "choices": ["b", "7"], "answer": 0})");
  const lm::Questions questions = lm::read_questions(command, make_tokenizer());
  const auto continuations = questions.get_continuations();
  CHECK(continuations[0].context.data() == continuations[1].context.data());
}

TEST_CASE("score_continuations rejects a loss that is not finite") {
  const Weights<TinyConfig> weights([](const TensorInfo& /*tensor*/, std::span<float> values) {
    std::ranges::fill(values, std::numeric_limits<float>::quiet_NaN());
  });
  LanguageModel<TinyConfig> model{weights};
  const std::vector<Continuation> items{{{1, 2}, {3}}};
  check_error([&] { return score_continuations(model, items); }, "not finite");
}

}  // namespace
}  // namespace msgla::test
