// The generate command with --prompts: continues many prompts at once, from and to JSON Lines.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <limits>
#include <map>
#include <msgla/io.hpp>
#include <msgla/library.hpp>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "engine.hpp"
#include "options.hpp"
#include "output.hpp"
#include "report.hpp"
#include "stopwatch.hpp"

namespace lm {

struct PromptLine {
  int line;
  std::vector<msgla::Token> tokens;
  msgla::Generation options;
};

/// Replaces each of `options` that `item` has a key for.
inline void read_generation(const msgla::JsonField& item, msgla::Generation& options) {
  constexpr double min_float = std::numeric_limits<float>::min();
  constexpr double max_float = std::numeric_limits<float>::max();
  msgla::Sampling& sampling = options.sampling;
  if (const auto field = item["max_tokens"]; field.is_set()) options.max_tokens = field.get_int(0);
  if (const auto field = item["top_k"]; field.is_set()) sampling.top_k = field.get_int(0);
  if (const auto field = item["temperature"]; field.is_set()) {
    const double value = field.get_number();
    if (value != 0 && (value < min_float || value > max_float)) {
      field.reject("it must be 0, or a positive float");
    }
    sampling.temperature = static_cast<float>(value);
  }
  if (const auto field = item["top_p"]; field.is_set()) {
    const double value = field.get_number();
    if (value < min_float || value > 1) field.reject("it must be above 0 and at most 1");
    sampling.top_p = static_cast<float>(value);
  }
  if (const auto field = item["seed"]; field.is_set()) {
    sampling.seed = field.get_json().is_number_unsigned()
                        ? field.get_json().get<std::uint64_t>()
                        : static_cast<std::uint64_t>(field.get_int64(0, std::int64_t{1} << 53U));
  }
}

inline std::vector<PromptLine> read_prompt_lines(const Generate& command,
                                                 const msgla::Tokenizer& tokenizer) {
  std::vector<PromptLine> prompts;
  msgla::for_each_json_line(command.prompt_file, [&](const msgla::JsonField& item, int line) {
    PromptLine prompt{line,
                      tokenizer.encode_prompt(item["prompt"].get_text()),
                      {command.max_tokens, command.sampling, tokenizer.eos()}};
    if (prompt.tokens.empty()) item["prompt"].reject("it needs at least one token");
    read_generation(item, prompt.options);
    prompts.push_back(std::move(prompt));
  });
  return prompts;
}

[[noreturn]] inline void throw_non_finite_logits(const std::filesystem::path& file, int line) {
  throw std::runtime_error(file.string() + ", line " + std::to_string(line) +
                           ": the logits are not finite");
}

inline std::string format_completion(const PromptLine& prompt, const msgla::Completion& completion,
                                     const msgla::Tokenizer& tokenizer) {
  msgla::Tokenizer::Stream decoder{tokenizer, prompt.tokens};
  std::string text;
  for (const msgla::Token token : completion.tokens) text += decoder.push(token);
  const std::map<msgla::FinishReason, const char*> reasons{
      {msgla::FinishReason::max_tokens, "max_tokens"},
      {msgla::FinishReason::eos, "eos"},
      {msgla::FinishReason::not_finite, "not_finite"}};
  const Record record{{"line", prompt.line},
                      {"text", text + decoder.flush()},
                      {"tokens", completion.tokens.size()},
                      {"finish", reasons.at(completion.reason)}};
  return '{' + format_members(record) + "}\n";
}

/// Prints each completion as soon as all earlier ones are printed.
template <class C, msgla::Backend B>
void print_completions(const Generate& command, const std::vector<PromptLine>& prompts,
                       const msgla::Tokenizer& tokenizer, Engine<C, B>& engine) {
  std::vector<msgla::Request> requests;
  requests.reserve(prompts.size());
  for (const PromptLine& prompt : prompts) requests.push_back({prompt.tokens, prompt.options});
  std::vector<std::string> lines(prompts.size());
  std::size_t printed_count = 0;
  const auto print_ready_lines = [&](std::size_t index, const msgla::Completion& completion) {
    lines[index] = format_completion(prompts[index], completion, tokenizer);
    while (printed_count < lines.size() && !lines[printed_count].empty()) {
      write_output(std::exchange(lines[printed_count++], {}));
    }
  };
  const Stopwatch stopwatch;
  const auto completions = engine.generate_batch(requests, command.batch_size, print_ready_lines);

  std::size_t token_count = 0;
  for (std::size_t i = 0; i < completions.size(); ++i) {
    if (completions[i].reason == msgla::FinishReason::not_finite) {
      throw_non_finite_logits(command.prompt_file, prompts[i].line);
    }
    token_count += completions[i].tokens.size();
  }
  std::cerr << "generated " << token_count << (token_count == 1 ? " token at " : " tokens at ")
            << stopwatch.format_speed(token_count) << '\n';
}

}  // namespace lm
