// The score command: the loss on documents, in total and by position.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <iostream>
#include <msgla/io.hpp>
#include <msgla/library.hpp>
#include <utility>
#include <vector>

#include "documents.hpp"
#include "evaluator.hpp"
#include "options.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "weights.hpp"

namespace lm {

inline Report make_score_report(const Score& command, const Documents& documents,
                                const Evaluation& evaluation) {
  Report report{make_summary(command, documents, evaluation)};
  std::vector<double> mean_routes(evaluation.branches.size());
  for (std::size_t b = 0; b < mean_routes.size(); ++b) {
    mean_routes[b] = evaluation.compute_mean_route(b);
  }
  report.summary.add({"mean_route", mean_routes});
  if (!command.by_position) return report;
  report.tables.push_back({"by_position", {}});
  for (const auto& [first, bin] : evaluation.bins) {
    report.tables.back().rows.push_back({{"first", std::max<std::size_t>(first, 1)},
                                         {"last", bin.last},
                                         {"count", bin.loss.get_count()},
                                         {"mean_nll", bin.loss.get_mean()},
                                         {"perplexity", std::exp(bin.loss.get_mean())}});
  }
  return report;
}

template <class C, msgla::Backend B>
void run_command(const Score& command, const std::filesystem::path& model_directory,
                 const B& backend) {
  const Documents documents(command, TokenReader(model_directory, C::vocab));
  use_weights<C, B>(model_directory, [&](msgla::WeightsView<C, B> weights) {
    Evaluator<C, B> evaluator(weights, backend, {.bin_size = command.bin_size});
    Progress progress(documents.get_token_count());
    const Evaluation evaluation = std::move(evaluator).run(command, documents, progress);
    print_report(make_score_report(command, documents, evaluation), command.is_json);
    std::cerr << "scored " << documents.get_token_count() << " tokens at "
              << progress.get_stopwatch().format_speed(documents.get_token_count()) << '\n';
  });
}

}  // namespace lm
