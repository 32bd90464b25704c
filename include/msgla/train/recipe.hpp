// Recipe: the hyperparameters of training.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "msgla/core/error.hpp"
#include "msgla/core/finite.hpp"

namespace msgla::inline MSGLA_ABI {

/// The learning rate schedule and the hyperparameters of AdamW. The defaults are the paper's.
struct Recipe {
  int steps = 106'811;  // 7 billion tokens, at 32 x 2048 a step
  double peak_rate = 3e-4;
  int warmup_steps = 3400;
  double min_lr_ratio = 0.1;  // of peak_rate; cosine decay reaches it at the last step
  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-15;
  double weight_decay = 0.1;  // not on biases and norm weights
  double max_gradient_norm = 1;

  /// The learning rate at `step`, counted from 0: linear warmup, then cosine decay.
  [[nodiscard]] double compute_rate(int step) const {
    if (step < warmup_steps) return peak_rate * (step + 1) / warmup_steps;
    const double progress =
        std::min(1.0, (step - warmup_steps) / std::max(1.0, steps - warmup_steps - 1.0));
    return peak_rate *
           std::lerp(min_lr_ratio, 1.0, (1 + std::cos(std::numbers::pi * progress)) / 2);
  }
};

namespace detail {

inline Recipe validate_recipe(const Recipe& recipe) {
  const auto require = [](const char* name, const double& value, bool is_valid, const char* range) {
    if (!is_valid || is_nan(value)) {
      fail("Recipe: ", name, " must be ", range, ", got ", value);
    }
  };
  const Recipe& r = recipe;
  require("steps", r.steps, r.steps > 0, "positive");
  require("warmup_steps", r.warmup_steps, r.warmup_steps >= 0, "at least 0");
  require("peak_rate", r.peak_rate, r.peak_rate > 0 && is_finite(r.peak_rate), "in (0, inf)");
  require("min_lr_ratio", r.min_lr_ratio, r.min_lr_ratio >= 0 && r.min_lr_ratio <= 1, "in [0, 1]");
  require("beta1", r.beta1, r.beta1 >= 0 && r.beta1 < 1, "in [0, 1)");
  require("beta2", r.beta2, r.beta2 >= 0 && r.beta2 < 1, "in [0, 1)");
  require("epsilon", r.epsilon, r.epsilon >= 1e-30, "at least 1e-30");
  require("weight_decay", r.weight_decay, r.weight_decay >= 0 && is_finite(r.weight_decay),
          "in [0, inf)");
  require("max_gradient_norm", r.max_gradient_norm, r.max_gradient_norm > 0, "positive");
  return recipe;
}

}  // namespace detail
}  // namespace msgla::inline MSGLA_ABI
