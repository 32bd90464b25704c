// A run's progress: a line on standard error, and a row of log.csv for each step.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <msgla/io.hpp>
#include <msgla/train.hpp>
#include <optional>
#include <sstream>
#include <string>

#include "output.hpp"
#include "progress.hpp"

namespace lm {

/// A run that overwrites another writes to log.csv.partial until its first save, so that log.csv
/// always belongs to the directory's training.safetensors.
class TrainingLog {
 public:
  /// A run that `is_resumed` keeps the rows up to `first_step`, the step count of its checkpoint.
  TrainingLog(const std::filesystem::path& directory, bool is_resumed, int first_step,
              int last_step, std::size_t tokens_per_step)
      : path_(directory / "log.csv"),
        partial_path_(directory / "log.csv.partial"),
        is_partial_(!is_resumed && std::filesystem::exists(path_)),
        first_step_(first_step),
        last_step_(last_step),
        tokens_per_step_(tokens_per_step),
        progress_(last_step - first_step) {
    if (is_resumed) recover_partial_log(directory / msgla::TrainingCheckpoint::file_name);
    const bool has_header = is_resumed && remove_unsaved_rows();
    file_.open(get_current_path(), has_header ? std::ios::app : std::ios::trunc);
    if (!has_header) file_ << "step,loss,rate,gradient_norm,skipped,valid_loss\n";
    check_output(file_.flush(), get_current_path().string());
  }

  /// `step` counts from 1. Throws if the file or standard error cannot be written.
  void add_step(int step, const msgla::TrainingReport& report, std::optional<double> valid_loss) {
    file_ << step << ',' << report.loss << ',' << report.rate << ',' << report.gradient_norm << ','
          << report.skipped << ',';
    if (valid_loss) file_ << *valid_loss;
    check_output(file_.put('\n').flush(), get_current_path().string());
    show_progress(step, report, valid_loss);
    check_output(std::cerr, "standard error");
  }

  /// Call after each save.
  void commit() {
    if (is_partial_) std::filesystem::rename(partial_path_, path_);
    is_partial_ = false;
  }

 private:
  [[nodiscard]] const std::filesystem::path& get_current_path() const {
    return is_partial_ ? partial_path_ : path_;
  }

  /// A partial log that predates the checkpoint is this run's: it crashed just before `commit`.
  void recover_partial_log(const std::filesystem::path& checkpoint_path) const {
    namespace fs = std::filesystem;
    if (fs::exists(partial_path_) &&
        fs::last_write_time(partial_path_) <= fs::last_write_time(checkpoint_path)) {
      fs::rename(partial_path_, path_);
    }
    fs::remove(partial_path_);
  }

  /// Truncates the file after the row of `first_step_`. Returns whether a header remains.
  [[nodiscard]] bool remove_unsaved_rows() const {
    if (!std::filesystem::is_regular_file(path_)) return false;
    std::ifstream file(path_);
    std::size_t size = 0;
    for (std::string row; std::getline(file, row) && !file.eof(); size += row.size() + 1) {
      if (std::strtol(row.c_str(), nullptr, 10) > first_step_) break;  // the header gives 0
    }
    std::filesystem::resize_file(path_, size);
    return size > 0;
  }

  void show_progress(int step, const msgla::TrainingReport& report,
                     std::optional<double> valid_loss) {
    const bool is_permanent = valid_loss || report.skipped || step == last_step_;
    const int step_count = step - first_step_;
    if (!is_permanent && step_count > 1 && !progress_.is_update_due()) return;
    std::ostringstream line;
    line << "step " << step << '/' << last_step_ << "  loss " << std::fixed << std::setprecision(4)
         << report.loss;
    if (valid_loss) line << "  valid " << *valid_loss;
    line << "  " << progress_.get_stopwatch().format_speed(step_count * tokens_per_step_) << "  "
         << progress_.format_time_left(step_count);
    if (report.skipped) line << "  skipped: the gradients are not finite";
    progress_.show(line.str(), is_permanent);
  }

  std::filesystem::path path_;
  std::filesystem::path partial_path_;
  bool is_partial_;
  std::ofstream file_;
  int first_step_;
  int last_step_;
  std::size_t tokens_per_step_;
  Progress progress_;
};

}  // namespace lm
