// The train command.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <iostream>
#include <msgla/io.hpp>
#include <msgla/train.hpp>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "corpus.hpp"
#include "engine.hpp"
#include "options.hpp"
#include "stop_signals.hpp"
#include "token_reader.hpp"
#include "training_log.hpp"
#include "validator.hpp"
#include "weight_files.hpp"

namespace lm {

inline constexpr const char* checksums_setting = "file checksums";

/// The settings that a resumed run must repeat.
inline msgla::TrainingSettings get_settings(const Train& command, const msgla::Recipe& recipe,
                                            const Corpus& corpus) {
  const auto format = [](auto number) { return nlohmann::json(number).dump(); };
  return {{"--steps", format(command.step_count)},
          {"--batch", format(command.batch_size)},
          {"--context", format(command.context_size)},
          {"--lr", format(command.learning_rate)},
          {"--warmup", format(recipe.warmup_steps)},
          {"--seed", format(command.seed)},
          {"window count", format(corpus.get_window_count())},
          {checksums_setting, corpus.format_checksums()}};
}

/// Empty without --resume.
inline std::optional<msgla::TrainingCheckpoint> open_checkpoint(
    const Train& command, const msgla::TrainingSettings& settings, const Corpus& corpus) {
  if (!command.resume) return std::nullopt;
  // The files are checked first, since only this check can name the one that differs.
  const std::string checksums(
      msgla::TrainingCheckpoint(command.output_directory).get_setting(checksums_setting));
  if (!checksums.empty()) corpus.verify_checksums(checksums);
  return msgla::TrainingCheckpoint(command.output_directory, settings);
}

/// Whether --out has files, other than the temporary ones of an interrupted save. Without --resume
/// or --overwrite, that is an error.
inline bool check_existing_output(const Train& command) {
  const bool has_files =
      std::ranges::any_of(std::filesystem::directory_iterator(command.output_directory),
                          [](const auto& entry) { return entry.path().extension() != ".partial"; });
  if (has_files && !command.resume && !command.overwrite) {
    throw std::runtime_error(command.output_directory.string() +
                             ": already exists; choose another name, or --resume or --overwrite");
  }
  return has_files;
}

template <class C, msgla::TrainingBackend B>
class TrainingRun {
 public:
  TrainingRun(const Train& command, const std::filesystem::path& model_directory, const B& backend)
      : command_(command), model_directory_(model_directory), backend_(backend) {}

  void run() {
    install_stop_handlers();
    // Either call detects a full disk before any step is spent.
    if (has_existing_output_) {
      writer_.check_disk_space(parameters_.values(), trainer_.state());
    } else {
      writer_.save(parameters_.values(), trainer_.state(), settings_);
    }
    TrainingLog log(command_.output_directory, command_.resume, get_step(), command_.step_count,
                    std::size_t{1} * command_.batch_size * command_.context_size);
    if (is_from_scratch_) {
      std::cerr << "training from scratch: " << model_directory_.string() << " has no weights\n";
    }
    if (checkpoint_) std::cerr << "resuming after step " << get_step() << '\n';
    if (get_step() >= command_.step_count) save(log);  // completes an interrupted final save
    while (get_step() < command_.step_count) run_step(log);
    std::cerr << "saved " << command_.output_directory.string() << '\n';
  }

 private:
  using Parameters = msgla::Parameters<C, B>;
  using AdamState = msgla::AdamState<C, B>;

  /// A skipped step leaves the weights unchanged, so after this many the weights are the cause.
  static constexpr int max_consecutive_skips = 10;

  [[nodiscard]] Parameters load_initial_parameters() const {
    if (checkpoint_) return checkpoint_->load_parameters<Parameters>();
    if (is_from_scratch_) return Parameters(msgla::InitialValues(command_.seed));
    return msgla::load<Parameters>(model_directory_);
  }

  /// The number of completed steps.
  [[nodiscard]] int get_step() const { return trainer_.state().step_count; }

  [[nodiscard]] bool is_save_scheduled() const {
    return get_step() % command_.save_interval == 0 || get_step() >= command_.step_count;
  }

  void run_step(TrainingLog& log) {
    std::vector<msgla::Token> batch;
    stop_on_error(
        log, [&] { batch = corpus_.sample_batch(command_.seed, get_step(), command_.batch_size); });
    const msgla::TrainingReport report = run_training_step(trainer_, batch);
    consecutive_skips_ = report.skipped ? consecutive_skips_ + 1 : 0;

    std::optional<double> valid_loss;
    if (is_save_scheduled()) {
      report_as_divergence([&] { valid_loss = validator_.compute_valid_loss(); });
    }
    stop_on_error(log, [&] { log.add_step(get_step(), report, valid_loss); });
    if (consecutive_skips_ == max_consecutive_skips) throw_non_finite_gradients();
    if (is_stop_requested != 0 && get_step() < command_.step_count) save_and_stop(log, "");
    if (is_save_scheduled()) save(log);
  }

  /// Only a scheduled save replaces the model of another run, so that stopping a run that was
  /// started in error loses no model.
  void save(TrainingLog& log) {
    if (trainer_.state().update_count == 0) throw_non_finite_gradients();
    report_as_divergence([&] { validator_.check_divergence(); });
    has_foreign_model_ = has_foreign_model_ && !is_save_scheduled();
    if (has_foreign_model_) {
      writer_.save_without_model(parameters_.values(), trainer_.state(), settings_);
    } else {
      writer_.save(parameters_.values(), trainer_.state(), settings_);
    }
    saved_step_ = get_step();
    log.commit();
  }

  /// `cause_prefix` starts the error message.
  [[noreturn]] void save_and_stop(TrainingLog& log, const std::string& cause_prefix) {
    if (get_step() > saved_step_) save(log);
    throw std::runtime_error(cause_prefix + "stopped after step " + std::to_string(get_step()) +
                             (has_foreign_model_
                                  ? ", and saved all but the model, which keeps its earlier weights"
                                  : ", and saved") +
                             "; continue with --resume");
  }

  /// For reading data and writing logs, whose failure leaves the weights valid.
  template <std::invocable Action>
  void stop_on_error(TrainingLog& log, Action action) {
    try {
      action();
    } catch (const std::runtime_error& error) {
      if (get_step() == 0) throw;
      save_and_stop(log, std::string(error.what()) + "; ");
    }
  }

  template <std::invocable Check>
  void report_as_divergence(Check check) const {
    try {
      check();
    } catch (const std::runtime_error& error) {
      throw_divergence(error.what());
    }
  }

  [[noreturn]] void throw_non_finite_gradients() const {
    throw_divergence("the gradients of the last " + std::to_string(consecutive_skips_) +
                     " steps are not finite");
  }

  [[noreturn]] void throw_divergence(const std::string& cause) const {
    throw std::runtime_error("training failed at step " + std::to_string(get_step()) + ": " +
                             cause + "; " + command_.output_directory.string() +
                             " keeps its last saved model; try a lower --lr");
  }

  const Train& command_;
  const std::filesystem::path& model_directory_;
  const B& backend_;

  // The writer locks the output directory, so it precedes every read of that.
  msgla::CheckpointWriter<C> writer_{model_directory_, command_.output_directory,
                                     msgla::Existing::replace};
  bool has_existing_output_ = check_existing_output(command_);
  bool is_from_scratch_ = !command_.resume && !has_weights(model_directory_, command_);
  TokenReader reader_{model_directory_, C::vocab};
  Corpus corpus_{command_.files, reader_, std::size_t{1} + command_.context_size};
  msgla::Recipe recipe_{
      .steps = command_.step_count,
      .peak_rate = command_.learning_rate,
      .warmup_steps = command_.warmup_step_count.value_or(command_.step_count / 20)};
  msgla::TrainingSettings settings_ = get_settings(command_, recipe_, corpus_);
  std::optional<msgla::TrainingCheckpoint> checkpoint_ =
      open_checkpoint(command_, settings_, corpus_);
  Parameters parameters_ = load_initial_parameters();
  msgla::Trainer<C, B> trainer_{
      parameters_,
      {command_.batch_size, command_.context_size, command_.windows_per_pass,
       command_.recompute ? msgla::Activations::recompute : msgla::Activations::keep},
      recipe_,
      backend_,
      checkpoint_ ? checkpoint_->load_optimizer_state<AdamState>() : AdamState{}};
  Validator<C, B> validator_{command_, reader_, corpus_, parameters_.weights(), backend_};

  /// Whether the model in the output directory is not from this run.
  bool has_foreign_model_ =
      checkpoint_ ? !checkpoint_->includes_model()
                  : has_existing_output_ && contains_weight_file(command_.output_directory);
  int saved_step_ = get_step();
  int consecutive_skips_ = 0;
};

template <class C, msgla::TrainingBackend B>
void run_command(const Train& command, const std::filesystem::path& model_directory,
                 const B& backend) {
  TrainingRun<C, B>(command, model_directory, backend).run();
}

}  // namespace lm
