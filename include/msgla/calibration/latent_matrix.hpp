// The trainable form of an int4 matrix: real numbers that round to its levels, and its scales.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "msgla/backend/cpu/gemm/packed_matrix.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Rounding has no gradient, so a latent value takes that of its level: the straight-through
/// estimator. Adam's steps are relative to each group's scale, so outlier channels need no care.
class LatentMatrix {
  using Matrix = cpu::PackedMatrix<WeightFormat::int4>;
  using Format = Matrix::Format;
  using Codes = Format::Codes;
  using Floats = cpu::Floats;

 public:
  /// Rows [first_row, first_row + original.rows) of `packed` are `original`, quantized.
  LatentMatrix(Rows<const float> original, Matrix packed, int first_row)
      : first_row_(first_row),
        row_count_(static_cast<int>(original.rows)),
        column_count_(packed.cols),
        groups_(to_size(Index{row_count_} * ceil_div(column_count_, group_size))) {
    const cpu::InputScales scales = packed.get_input_scales();
    for (int k = 0; k < column_count_; ++k) input_scales_.push_back(scales[k]);
    for_each_group(*this, [&](Group& group, int row, int first, int count) {
      group.scale = Format::get_scale(get_row_words(packed.data, packed, row), first / group_size);
      for (int k = 0; k < count && group.scale != 0; ++k) {
        group.latents[k] = original[row][first + k] / scales[first + k] / group.scale;
      }
    });
  }

  /// Writes the row-major weights that the levels and scales represent.
  void dequantize(std::span<float> weights) const {
    const Rows<float> rows{weights.data(), row_count_, column_count_};
    const float* input_scales = input_scales_.data();
    for_each_group(*this, [&](const Group& group, int row, int first, int count) {
      Values levels;
      group.round_latents(levels);
      for (int k = 0; k < count; ++k) {
        rows[row][first + k] = levels[k] * group.scale * input_scales[first + k];
      }
    });
  }

  /// Takes Adam's step `step` of `step_count`, with the row-major gradients of those weights.
  void update(std::span<const float> gradients, int step, int step_count) {
    const Rows<const float> rows{gradients.data(), row_count_, column_count_};
    const float* input_scales = input_scales_.data();
    const float rate = compute_rate(step, step_count);
    for_each_group(*this, [&](Group& group, int row, int first, int count) {
      Values level_gradients{};
      for (int k = 0; k < count; ++k) {
        level_gradients[k] = rows[row][first + k] * input_scales[first + k] * group.scale;
      }
      group.update(level_gradients, rate);
    });
  }

  /// Replaces its rows of `packed`, whose data are `words`.
  void store(Matrix packed, cpu::Word* words) const {
    for_each_group(*this, [&](const Group& group, int row, int first, int count) {
      const Rows<cpu::Word> row_words = get_row_words(words, packed, row);
      Values levels;
      group.round_latents(levels);
      Format::set_scale(row_words, first / group_size, group.scale);
      for (int k = 0; k < count; ++k) {
        Format::set_level(row_words, first + k, static_cast<int>(levels[k]));
      }
    });
  }

 private:
  static constexpr int group_size = Codes::group_size;
  static constexpr float latent_rate = 0.06F;  // of a level, which are 11 to 28 apart
  static constexpr float scale_rate = 3e-4F;   // relative
  static constexpr float beta1 = 0.9F;
  static constexpr float beta2 = 0.98F;
  static constexpr float warmup_step_count = 10;

  using Values = float[group_size];

  /// Updates Adam's moments, and returns the direction of ascent.
  static Floats update_moments(Floats gradient, Floats& mean, Floats& square) {
    mean = mean * beta1 + gradient * (1 - beta1);
    square = square * beta2 + gradient * gradient * (1 - beta2);
    return mean / (sqrt(square) + 1e-18F);
  }

  struct Group {
    Values latents{};  // in units of levels
    Values means{};
    Values squares{};
    float scale = 0;
    float scale_mean = 0;
    float scale_square = 0;

    void round_latents(Values& levels) const {
      for (int k = 0; k < group_size; k += Floats::lanes) {
        Codes::round_to_level(Floats::load(latents + k)).store(levels + k);
      }
    }

    void update(const Values& level_gradients, float rate) {
      Floats log_scale_gradient = 0.0F;
      for (int k = 0; k < group_size; k += Floats::lanes) {
        const Floats gradient = Floats::load(level_gradients + k);
        const Floats latent = Floats::load(latents + k);
        log_scale_gradient = fma(gradient, Codes::round_to_level(latent), log_scale_gradient);
        Floats mean = Floats::load(means + k);
        Floats square = Floats::load(squares + k);
        const Floats next = latent - update_moments(gradient, mean, square) * (latent_rate * rate);
        // Far beyond the outer levels, a latent value could not return in time.
        min(max(next, Codes::levels.front() - 8), Codes::levels.back() + 8).store(latents + k);
        mean.store(means + k);
        square.store(squares + k);
      }
      Floats mean = scale_mean;
      Floats square = scale_square;
      scale *=
          1 - scale_rate * rate *
                  update_moments(log_scale_gradient.reduce_sum(), mean, square).get_first_lane();
      scale_mean = mean.get_first_lane();
      scale_square = square.get_first_lane();
    }
  };

  /// A warmup and a linear decay to 0, times Adam's bias correction.
  static float compute_rate(int step, int step_count) {
    const auto count = static_cast<float>(step + 1);
    return std::min(1.0F, count / warmup_step_count) *
           (1 - count / static_cast<float>(step_count + 1)) *
           std::sqrt(1 - std::pow(beta2, count)) / (1 - std::pow(beta1, count));
  }

  template <class W>
  Rows<W> get_row_words(W* words, Matrix packed, int row) const {
    return Matrix::get_row_words(words, packed.rows, packed.cols, first_row_ + row);
  }

  /// Calls visit(group, its row, its first column, its column count).
  static void for_each_group(auto& self, auto visit) {
    auto* group = self.groups_.data();
    for (int row = 0; row < self.row_count_; ++row) {
      for (int first = 0; first < self.column_count_; first += group_size) {
        visit(*group++, row, first, min(group_size, self.column_count_ - first));
      }
    }
  }

  int first_row_;
  int row_count_;
  int column_count_;
  std::vector<Group> groups_;
  std::vector<float> input_scales_;
};

}  // namespace msgla::inline MSGLA_ABI::detail
