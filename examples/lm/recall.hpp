// The recall command: greedy answers, scored by word-level F1.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <msgla/io.hpp>
#include <msgla/library.hpp>
#include <string>
#include <utility>
#include <vector>

#include "generate_batch.hpp"
#include "metric_accumulator.hpp"
#include "options.hpp"
#include "progress.hpp"
#include "questions.hpp"
#include "weights.hpp"
#include "word_f1.hpp"

namespace lm {

struct Prompt {
  int line;
  std::vector<msgla::Token> context;
  std::vector<std::string> answers;  // the one with the highest F1 counts
};

inline std::vector<Prompt> read_prompts(const std::filesystem::path& file,
                                        const msgla::Tokenizer& tokenizer) {
  std::vector<Prompt> prompts;
  msgla::for_each_json_line(file, [&](const msgla::JsonField& item, int line) {
    // A word's token includes the space before it, so a final space would exclude every word.
    Prompt prompt{line, tokenizer.encode_prompt(trim_end(item["context"].get_text(), " ")), {}};
    if (prompt.context.empty()) item["context"].reject("it needs at least one token");
    const msgla::JsonField answer = item["answer"];
    if (answer.get_json().is_array()) {
      if (answer.size() == 0) answer.reject("it must have at least one text");
      for (std::size_t i = 0; i < answer.size(); ++i) {
        prompt.answers.push_back(answer.at(i).get_text());
      }
    } else {
      prompt.answers.push_back(answer.get_text());
    }
    prompts.push_back(std::move(prompt));
  });
  return prompts;
}

/// Only the first line of `generated_text` is the prediction.
inline void score_answer(const Prompt& prompt, const std::string& generated_text,
                         MetricAccumulator& metric) {
  const std::string prediction = generated_text.substr(0, generated_text.find('\n'));
  double best_f1 = 0;
  for (const std::string& answer : prompt.answers) {
    best_f1 = std::max(best_f1, compute_word_f1(prediction, answer));
  }
  metric.add(best_f1, {{"line", prompt.line}, {"f1", best_f1}, {"given", prediction}});
}

template <class C, msgla::Backend B>
void run_command(const Recall& command, const std::filesystem::path& model_directory,
                 const B& backend) {
  const auto tokenizer = msgla::load<msgla::Tokenizer>(model_directory);
  const std::vector<Prompt> prompts = read_prompts(command.file, tokenizer);
  const msgla::Generation greedy{command.max_tokens, {.temperature = 0}, tokenizer.eos()};
  std::vector<msgla::Request> requests;
  requests.reserve(prompts.size());
  for (const Prompt& prompt : prompts) requests.push_back({prompt.context, greedy});
  std::vector<msgla::Completion> completions;
  use_weights<C, B>(model_directory, [&](msgla::WeightsView<C, B> weights) {
    Engine<C, B> engine(weights, backend);
    Progress progress(prompts.size());
    completions = engine.generate_batch(
        requests, 0, [&](std::size_t index, const msgla::Completion& completion) {
          if (completion.reason == msgla::FinishReason::not_finite) {
            throw_non_finite_logits(command.file, prompts[index].line);
          }
          progress.advance(1);
        });
  });
  MetricAccumulator metric;
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    score_answer(prompts[i], tokenizer.decode(completions[i].tokens), metric);
  }
  metric.print(command, "f1", {{"max_tokens", command.max_tokens}});
}

}  // namespace lm
