// Runs a model over documents, and accumulates statistics of its losses, routes and gates.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <map>
#include <msgla/library.hpp>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "documents.hpp"
#include "engine.hpp"
#include "host_mirror.hpp"
#include "moments.hpp"
#include "options.hpp"
#include "progress.hpp"
#include "report.hpp"

namespace lm {

/// Of one branch of one layer.
struct BranchStatistics {
  Moments route;
  std::array<Moments, 3> route_by_tenth;  // the first, middle and last tenth of each document
  std::vector<double> log_gates;          // summed over the tokens, for each key channel

  /// Adds the routing weights of one of a document's 20 equal segments.
  void add_routes(const Moments& weights, std::size_t segment) {
    route += weights;
    constexpr std::array<std::size_t, 3> starts{0, 9, 18};
    for (std::size_t i = 0; i < starts.size(); ++i) {
      if (segment >= starts[i] && segment < starts[i] + 2) route_by_tenth[i] += weights;
    }
  }
};

struct Evaluation {
  struct Bin {
    std::size_t last;  // the highest position with a loss
    Moments loss;
  };

  Moments loss;
  std::map<std::size_t, Bin> bins;                      // by their first position
  std::vector<std::vector<BranchStatistics>> branches;  // [branch][layer]

  /// The mean of get_value(statistics) over the layers.
  template <std::invocable<const BranchStatistics&> GetValue>
  [[nodiscard]] double average_over_layers(std::size_t branch, GetValue get_value) const {
    Moments values;
    for (const BranchStatistics& layer : branches[branch]) values.add(get_value(layer));
    return values.get_mean();
  }

  [[nodiscard]] double compute_mean_route(std::size_t branch) const {
    return average_over_layers(
        branch, [](const BranchStatistics& layer) { return layer.route.get_mean(); });
  }
};

/// The fields that score and routing both start with.
inline Record make_summary(const DocumentOptions& options, const Documents& documents,
                           const Evaluation& evaluation) {
  Record summary{{"tokens", documents.get_token_count()},
                 {"mean_nll", evaluation.loss.get_mean()},
                 {"perplexity", std::exp(evaluation.loss.get_mean())},
                 {"documents", documents.get_tokens().size()},
                 {"mode", options.window_size ? "windows" : "carried"}};
  if (options.window_size) summary.add({"window", *options.window_size});
  if (options.stride) summary.add({"stride", *options.stride});
  return summary;
}

struct EvaluatorOptions {
  std::optional<int> bin_size{};  // as in Score
  bool collects_gates = false;
};

template <class C, msgla::Backend B>
class Evaluator {
 public:
  Evaluator(msgla::WeightsView<C, B> weights, const B& backend,
            const EvaluatorOptions& options = {})
      : engine_(weights, backend), options_(options) {
    evaluation_.branches.assign(C::branch_count, std::vector<BranchStatistics>(C::depth));
  }

  /// Each token counts once, in the first window that contains it.
  Evaluation run(const DocumentOptions& options, const Documents& documents,
                 Progress& progress) && {
    for (const std::span<const msgla::Token> document : documents.get_tokens()) {
      const std::size_t window_size = options.window_size ? *options.window_size : document.size();
      Window window{.document_size = document.size()};
      for (; window.first_new < document.size(); window.first += options.stride.value_or(0)) {
        const std::size_t end = std::min(window.first + window_size, document.size());
        score_window(document.first(end).subspan(window.first), window, progress);
        window.first_new = end;
      }
    }
    return std::move(evaluation_);
  }

 private:
  using Probe = Engine<C, B>::Probe;

  /// Positions in a document.
  struct Window {
    std::size_t first = 0;
    std::size_t first_new = 0;  // the first that is in no earlier window
    std::size_t document_size = 0;
  };

  /// The positions of a probe, of which those from `first_new` on count.
  struct TokenRange {
    std::size_t first;
    std::size_t first_new;
    std::size_t end;
  };

  void score_window(std::span<const msgla::Token> tokens, const Window& window,
                    Progress& progress) {
    // A window's first token has no loss.
    if (window.first == window.first_new) progress.advance(1);
    if (tokens.size() == 1) return;
    std::size_t position = window.first;
    const auto on_losses = [&](std::span<const float> losses) {
      const std::size_t previous_count = evaluation_.loss.get_count();
      for (const float loss : losses) {
        if (++position >= window.first_new) add_loss(position, loss);
      }
      progress.advance(evaluation_.loss.get_count() - previous_count);
    };
    engine_.score(tokens, on_losses, [&](const Probe& probe) { observe(probe, window); });
  }

  void add_loss(std::size_t position, float loss) {
    evaluation_.loss.add(loss);
    Evaluation::Bin& bin =
        evaluation_.bins[options_.bin_size ? position - position % *options_.bin_size
                                           : std::bit_floor(position)];
    bin.last = std::max(bin.last, position);
    bin.loss.add(loss);
  }

  /// The routes of all layers are downloaded together, so that the host synchronizes only once.
  void observe(const Probe& probe, const Window& window) {
    const std::size_t first = window.first + probe.first_token;
    const TokenRange range{first, std::max(first, window.first_new), first + probe.tokens()};
    if (range.first_new >= range.end) return;

    const msgla::Index token_count = probe.tokens();
    const auto routes = routes_.resize(C::depth * token_count, C::branch_count);
    probe.routes(routes.slice(probe.layer * token_count, token_count));
    if (options_.collects_gates) add_gates(probe, range);
    if (probe.layer + 1 < C::depth) return;

    const auto host_routes = routes_.download(engine_.backend());
    for (int layer = 0; layer < C::depth; ++layer) {
      add_routes(layer, host_routes.slice(layer * token_count, token_count), range,
                 window.document_size);
    }
  }

  void add_routes(int layer, msgla::Rows<const float> routes, const TokenRange& range,
                  std::size_t document_size) {
    for (std::size_t segment_begin = range.first_new, segment_end = 0; segment_begin < range.end;
         segment_begin = segment_end) {
      const std::size_t segment = 20 * segment_begin / document_size;
      segment_end = std::min(((segment + 1) * document_size + 19) / 20, range.end);
      std::array<Moments, C::branch_count> weights;
      for (std::size_t position = segment_begin; position < segment_end; ++position) {
        for (int b = 0; b < C::branch_count; ++b) weights[b].add(routes[position - range.first][b]);
      }
      for (int b = 0; b < C::branch_count; ++b) {
        evaluation_.branches[b][layer].add_routes(weights[b], segment);
      }
    }
  }

  void add_gates(const Probe& probe, const TokenRange& range) {
    for (int b = 0; b < C::branch_count; ++b) {
      const int channel_count = C::layer.head_counts[b] * C::layer.key_dim;
      probe.log_gates(b, gates_.resize(probe.tokens(), channel_count));
      const auto gates = gates_.download(engine_.backend());
      std::vector<double>& log_gate_sums = evaluation_.branches[b][probe.layer].log_gates;
      log_gate_sums.resize(channel_count);
      for (std::size_t position = range.first_new; position < range.end; ++position) {
        for (int c = 0; c < channel_count; ++c) {
          log_gate_sums[c] += gates[position - range.first][c];
        }
      }
    }
  }

  Engine<C, B> engine_;
  EvaluatorOptions options_;
  HostMirror<B> routes_;  // [layers * tokens, branches]
  HostMirror<B> gates_;
  Evaluation evaluation_;
};

}  // namespace lm
