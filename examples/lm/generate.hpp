// The generate command: prints the prompt and its continuation, a token at a time.
#pragma once

#include <cstddef>
#include <filesystem>
#include <iostream>
#include <msgla/io.hpp>
#include <msgla/library.hpp>
#include <optional>
#include <string_view>
#include <vector>

#include "generate_batch.hpp"
#include "options.hpp"
#include "output.hpp"
#include "stopwatch.hpp"
#include "weights.hpp"

namespace lm {

template <class C, msgla::Backend B>
void print_continuation(const Generate& command, const msgla::Tokenizer& tokenizer,
                        Engine<C, B>& engine) {
  const std::vector<msgla::Token> prompt = tokenizer.encode_prompt(command.prompt);

  // The prompt is printed, and the stopwatch started, at the first token: a rejected request then
  // prints nothing, and the speed covers only decoding.
  std::optional<Stopwatch> stopwatch;
  msgla::Tokenizer::Stream decoder{tokenizer, prompt};
  const std::string_view prompt_text = msgla::trim_incomplete_character(command.prompt);
  const auto print_token = [&](msgla::Token token) {
    if (!stopwatch) {
      write_output(prompt_text);
      stopwatch.emplace();
    }
    write_output(decoder.push(token));
  };
  const msgla::Generation generation{command.max_tokens, command.sampling, tokenizer.eos()};
  const std::size_t token_count = engine.generate(prompt, generation, print_token).size();
  if (!stopwatch) write_output(prompt_text);
  write_output(decoder.flush() + '\n');

  std::cerr << "generated " << token_count << (token_count == 1 ? " token" : " tokens");
  constexpr std::size_t untimed_count = B::steps_per_wait;  // these arrived together with the first
  if (stopwatch && token_count > untimed_count) {
    std::cerr << " at " << stopwatch->format_speed(token_count - untimed_count);
  }
  std::cerr << '\n';
}

template <class C, msgla::Backend B>
void run_command(const Generate& command, const std::filesystem::path& model_directory,
                 const B& backend) {
  const auto tokenizer = msgla::load<msgla::Tokenizer>(model_directory);
  const auto prompts = command.prompt_file.empty() ? std::vector<PromptLine>{}
                                                   : read_prompt_lines(command, tokenizer);
  use_weights<C, B>(model_directory, [&](msgla::WeightsView<C, B> weights) {
    Engine<C, B> engine(weights, backend);
    if (prompts.empty()) {
      print_continuation(command, tokenizer, engine);
    } else {
      print_completions(command, prompts, tokenizer, engine);
    }
  });
}

}  // namespace lm
