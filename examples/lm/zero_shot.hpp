// The choice and last-word commands, which both compute the likelihoods of continuations.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <msgla/io.hpp>
#include <msgla/library.hpp>
#include <vector>

#include "metric_accumulator.hpp"
#include "options.hpp"
#include "progress.hpp"
#include "questions.hpp"
#include "weights.hpp"

namespace lm {

inline void print_scores(const Choice& command, const Questions& questions,
                         const std::vector<msgla::Likelihood>& likelihoods) {
  MetricAccumulator metric;
  std::size_t index = 0;
  for (const Questions::Item& item : questions.get_items()) {
    std::vector<double> scores;
    for (int i = 0; i < item.choice_count; ++i, ++index) {
      const std::size_t token_count =
          command.per_token ? questions.get_continuations()[index].tokens.size() : 1;
      scores.push_back(likelihoods[index].log_probability / static_cast<double>(token_count));
    }
    const auto prediction = std::ranges::max_element(scores) - scores.begin();
    metric.add(
        prediction == item.answer ? 1 : 0,
        {{"line", item.line}, {"answer", item.answer}, {"picked", prediction}, {"scores", scores}});
  }
  metric.print(command, "accuracy", {{"per_token", command.per_token}});
}

inline void print_scores(const LastWord& command, const Questions& questions,
                         const std::vector<msgla::Likelihood>& likelihoods) {
  MetricAccumulator metric;
  double loss = 0;
  std::size_t token_count = 0;
  for (std::size_t i = 0; i < likelihoods.size(); ++i) {
    const msgla::Likelihood& likelihood = likelihoods[i];
    loss -= likelihood.log_probability;
    token_count += questions.get_continuations()[i].tokens.size();
    metric.add(likelihood.greedy ? 1 : 0, {{"line", questions.get_items()[i].line},
                                           {"correct", likelihood.greedy},
                                           {"nll", -likelihood.log_probability}});
  }
  const auto compute_perplexity = [&](std::size_t count) {
    return std::exp(loss / static_cast<double>(count));
  };
  metric.print(command, "accuracy",
               {{"perplexity", compute_perplexity(token_count)},
                {"word_perplexity", compute_perplexity(likelihoods.size())}});
}

template <class C, msgla::Backend B>
std::vector<msgla::Likelihood> compute_likelihoods(const Questions& questions,
                                                   const std::filesystem::path& model_directory,
                                                   const B& backend) {
  std::vector<msgla::Likelihood> likelihoods;
  use_weights<C, B>(model_directory, [&](msgla::WeightsView<C, B> weights) {
    Engine<C, B> engine(weights, backend);
    Progress progress(questions.get_continuations().size());
    likelihoods =
        engine.score_continuations(questions.get_continuations(), [&](std::size_t completed_count) {
          progress.advance(completed_count - progress.get_completed_count());
        });
  });
  return likelihoods;
}

template <class Command>
concept ZeroShot = std::same_as<Command, Choice> || std::same_as<Command, LastWord>;

template <class C, msgla::Backend B>
void run_command(const ZeroShot auto& command, const std::filesystem::path& model_directory,
                 const B& backend) {
  const Questions questions =
      read_questions(command, msgla::load<msgla::Tokenizer>(model_directory));
  print_scores(command, questions, compute_likelihoods<C>(questions, model_directory, backend));
}

}  // namespace lm
