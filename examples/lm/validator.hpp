// Evaluates a model during training: on the --valid file, and for divergence.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <msgla/library.hpp>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "corpus.hpp"
#include "engine.hpp"
#include "options.hpp"
#include "token_reader.hpp"

namespace lm {

/// Its calls throw if the logits are not finite.
template <class C, msgla::Backend B>
class Validator {
 public:
  /// `weights` must see each update. Their current values set the limit of `check_divergence`.
  Validator(const Train& command, TokenReader& reader, const Corpus& corpus,
            msgla::WeightsView<C, B> weights, B backend)
      : weights_(weights),
        backend_(std::move(backend)),
        valid_tokens_(read_valid_tokens(command, reader)),
        window_size_(std::size_t{1} + command.context_size),
        sample_tokens_(corpus.sample_batch(command.seed, 0, 1 + min_sample_size / window_size_)),
        max_loss_(std::max(2 * compute_mean(compute_losses(sample_tokens_, window_size_)),
                           get_uniform_loss())) {}

  /// Empty without --valid.
  [[nodiscard]] std::optional<double> compute_valid_loss() const {
    if (valid_tokens_.empty()) return std::nullopt;
    return compute_mean(compute_losses(valid_tokens_, valid_tokens_.size()));
  }

  /// Throws if the loss on a fixed sample of training windows exceeds both twice its initial value
  /// and that of a uniform prediction. A step's loss precedes its update, so it cannot show this.
  void check_divergence() const {
    const std::vector<float> losses = compute_losses(sample_tokens_, window_size_);
    const auto is_uniform = [](float loss) { return std::abs(loss - get_uniform_loss()) < 1e-5; };
    if (std::ranges::all_of(losses, is_uniform)) {
      throw std::runtime_error("all logits are equal, as after an overflow in a norm");
    }
    const double loss = compute_mean(losses);
    if (loss <= max_loss_) return;
    throw std::runtime_error("the loss is " + std::to_string(loss) + ", above the limit of " +
                             std::to_string(max_loss_));
  }

 private:
  static constexpr std::size_t min_sample_size = 512;  // tokens

  static double get_uniform_loss() { return std::log(double{C::vocab}); }

  static double compute_mean(std::span<const float> losses) {
    return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(losses.size());
  }

  static std::vector<msgla::Token> read_valid_tokens(const Train& command, TokenReader& reader) {
    if (command.validation_file.empty()) return {};
    std::vector<msgla::Token> tokens = reader.read_file(command.validation_file);
    if (tokens.size() < 2) {
      throw std::runtime_error(command.validation_file.string() + ": has fewer than 2 tokens");
    }
    return tokens;
  }

  /// Returns each predicted token's loss. Each `sequence_size` tokens start from a zero state.
  [[nodiscard]] std::vector<float> compute_losses(std::span<const msgla::Token> tokens,
                                                  std::size_t sequence_size) const {
    Engine<C, B> engine(weights_, backend_);
    std::vector<float> losses;
    const auto append_losses = [&](std::span<const float> new_losses) {
      losses.insert(losses.end(), new_losses.begin(), new_losses.end());
    };
    for (std::size_t first = 0; first < tokens.size(); first += sequence_size) {
      engine.score(tokens.subspan(first, sequence_size), append_losses,
                   [](const auto& /*probe*/) {});
    }
    return losses;
  }

  msgla::WeightsView<C, B> weights_;
  B backend_;
  std::vector<msgla::Token> valid_tokens_;
  std::size_t window_size_;
  std::vector<msgla::Token> sample_tokens_;  // [window count, window_size_]
  double max_loss_;
};

}  // namespace lm
