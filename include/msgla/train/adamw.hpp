// AdamW, with the paper's schedule, clipping, and skipping of steps that are not finite.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "msgla/ops/backward/adamw.hpp"
#include "msgla/ops/backward/reductions.hpp"
#include "msgla/train/parameters.hpp"
#include "msgla/train/recipe.hpp"

namespace msgla::inline MSGLA_ABI {

struct StepReport {
  double rate;
  double gradient_norm;  // before clipping
  bool skipped;          // because that norm is not finite
};

/// The state of AdamW. With the parameters' values, it resumes a run exactly.
template <AnyConfig C, Backend B = Cpu>
struct AdamState {
  Tensors<C, B> first_moments{};
  Tensors<C, B> second_moments{};
  int step_count = 0;
  int update_count = 0;  // steps that were not skipped
};

template <AnyConfig C, TrainingBackend B = Cpu>
class AdamW {
  static constexpr int chunk_size = B::Memory::alignment / sizeof(typename B::Scalar);
  static constexpr int chunk_count = Tensors<C, B>::size / chunk_size;

 public:
  /// `parameters` must outlive the optimizer. On a device, `backend` must use the stream that
  /// computes the gradients.
  AdamW(Parameters<C, B>& parameters, const Recipe& recipe, B backend = {},
        AdamState<C, B> state = {})
      : parameters_(&parameters),
        recipe_(detail::validate_recipe(recipe)),
        backend_(std::move(backend)),
        state_(std::move(state)) {}

  /// Applies the gradients and zeroes them. It synchronizes with the backend to read their norm.
  StepReport step() {
    [[maybe_unused]] const auto guard = backend_.enter();
    float* gradients = parameters_->gradients().get_view().data;
    const double norm = compute_norm(gradients);
    const StepReport report{recipe_.compute_rate(state_.step_count++), norm, !is_finite(norm)};
    if (report.skipped) {
      backend_.zero(gradients, sizeof(float) * Tensors<C, B>::size);
      return report;
    }
    const int update_count = ++state_.update_count;
    const auto to_float = [](double value) { return static_cast<float>(value); };
    parameters_->update(backend_, [&](Tensors<C, B>& values) {
      backend_.run(detail::AdamStep<chunk_size>{
          .chunk_count = chunk_count,
          .values = values.get_view().data,
          .gradients = gradients,
          .first_moments = state_.first_moments.get_view().data,
          .second_moments = state_.second_moments.get_view().data,
          .decay_mask = decay_mask_.data(),
          .gradient_scale =
              to_float(norm > recipe_.max_gradient_norm ? recipe_.max_gradient_norm / norm : 1),
          .beta1 = to_float(recipe_.beta1),
          .beta2 = to_float(recipe_.beta2),
          .epsilon = to_float(recipe_.epsilon),
          .step_size = to_float(report.rate / (1 - std::pow(recipe_.beta1, update_count))),
          .second_moment_scale = to_float(1 / (1 - std::pow(recipe_.beta2, update_count))),
          .decay_factor = to_float(1 - report.rate * recipe_.weight_decay)});
    });
    return report;
  }

  [[nodiscard]] const AdamState<C, B>& state() const { return state_; }

 private:
  static BufferOn<B, std::uint8_t> make_decay_mask() {
    std::vector<std::uint8_t> decay_mask(chunk_count);
    for (const auto& [entry, stacked_tensors] : detail::list_weight_entries<C, B>()) {
      std::fill_n(&decay_mask[entry.offset / B::Memory::alignment],
                  entry.bytes / B::Memory::alignment,
                  stacked_tensors.front().tensor.role == TensorRole::weight);
    }
    return BufferOn<B, std::uint8_t>(std::span<const std::uint8_t>(decay_mask));
  }

  double compute_norm(const float* gradients) {
    const detail::SumSquares<chunk_size> sum_squares{{gradients, chunk_count, chunk_size},
                                                     partial_sums_.data()};
    backend_.zero(square_sum_.data(), sizeof(double));
    backend_.run(sum_squares);
    backend_.run(detail::AccumulateSum{partial_sums_.span(), 1, square_sum_.data()});
    double square_sum = 0;
    backend_.copy(&square_sum, square_sum_.data(), sizeof square_sum);
    backend_.wait();
    return std::sqrt(square_sum);
  }

  Parameters<C, B>* parameters_;
  Recipe recipe_;
  detail::Training<B> backend_;
  AdamState<C, B> state_;
  BufferOn<B, std::uint8_t> decay_mask_ = make_decay_mask();
  BufferOn<B, float> partial_sums_{
      detail::ceil_div<std::size_t>(chunk_count, detail::SumSquares<chunk_size>::chunks_per_item)};
  BufferOn<B, double> square_sum_{1};
};

}  // namespace msgla::inline MSGLA_ABI
