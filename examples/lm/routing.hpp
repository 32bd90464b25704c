// The routing command: each branch's weight, contribution to the loss, and half-life.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <msgla/io.hpp>
#include <msgla/library.hpp>
#include <numbers>
#include <span>
#include <vector>

#include "documents.hpp"
#include "evaluator.hpp"
#include "options.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "weights.hpp"

namespace lm {

/// The half-life in tokens that `percent` of these layers' key channels do not exceed. A channel's
/// is ln 2 over its mean decay per token, which at a constant forget gate a is scale * ln(1/2) / ln
/// a.
inline double compute_half_life(std::span<const BranchStatistics> layers,
                                std::size_t percent = 50) {
  std::vector<double> half_lives;
  for (const BranchStatistics& layer : layers) {
    const auto token_count = static_cast<double>(layer.route.get_count());
    for (const double sum : layer.log_gates) {
      half_lives.push_back(std::numbers::ln2 * token_count / std::abs(sum));
    }
  }
  std::ranges::sort(half_lives);
  return half_lives[(half_lives.size() - 1) * percent / 100];
}

inline Record make_branch_row(const Evaluation& evaluation, std::size_t b, int scale,
                              double ablation_loss) {
  const auto compute_tenth_mean = [&](std::size_t i) {
    return evaluation.average_over_layers(b, [i](const BranchStatistics& statistics) {
      return statistics.route_by_tenth[i].get_mean();
    });
  };
  const double variance = evaluation.average_over_layers(
      b, [](const BranchStatistics& statistics) { return statistics.route.get_variance(); });
  return {{"scale", scale},
          {"route", evaluation.compute_mean_route(b)},
          {"first", compute_tenth_mean(0)},
          {"middle", compute_tenth_mean(1)},
          {"last", compute_tenth_mean(2)},
          {"spread", std::sqrt(variance)},
          {"nll_without", ablation_loss},
          {"half_life", compute_half_life(evaluation.branches[b])},
          {"half_life_p10", compute_half_life(evaluation.branches[b], 10)},
          {"half_life_p90", compute_half_life(evaluation.branches[b], 90)}};
}

inline std::vector<Record> make_layer_rows(const Evaluation& evaluation,
                                           std::span<const int> scales) {
  std::vector<Record> rows;
  for (std::size_t layer = 0; layer < evaluation.branches.front().size(); ++layer) {
    for (std::size_t b = 0; b < scales.size(); ++b) {
      const BranchStatistics& statistics = evaluation.branches[b][layer];
      rows.push_back({{"layer", layer},
                      {"scale", scales[b]},
                      {"route", statistics.route.get_mean()},
                      {"spread", std::sqrt(statistics.route.get_variance())},
                      {"half_life", compute_half_life({&statistics, 1})}});
    }
  }
  return rows;
}

template <class C, msgla::Backend B>
void run_command(const Routing& command, const std::filesystem::path& model_directory,
                 const B& backend) {
  const Documents documents(command, TokenReader(model_directory, C::vocab));
  use_weights<C, B>(model_directory, [&](msgla::WeightsView<C, B> weights) {
    Progress progress(documents.get_token_count() * (1 + C::branch_count));
    const Evaluation baseline = Evaluator<C, B>(weights, backend, {.collects_gates = true})
                                    .run(command, documents, progress);
    std::vector<Record> branch_rows;
    for (int b = 0; b < C::branch_count; ++b) {
      const auto ablated_weights = Engine<C, B>::without_branch(weights, b);
      const Evaluation ablation =
          Evaluator<C, B>(ablated_weights, backend).run(command, documents, progress);
      branch_rows.push_back(
          make_branch_row(baseline, b, C::layer.scales[b], ablation.loss.get_mean()));
    }
    print_report(
        {make_summary(command, documents, baseline),
         {{"branches", branch_rows}, {"layers", make_layer_rows(baseline, C::layer.scales)}}},
        command.is_json);
  });
}

}  // namespace lm
