#include "options.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>

namespace lm {
namespace {

constexpr int max_thread_count = 1024;
constexpr int max_default_thread_count = 8;  // one sequence gains little from more
constexpr std::uint64_t max_seed = std::numeric_limits<std::uint64_t>::max();
constexpr double min_float = std::numeric_limits<float>::min();
constexpr double max_float = std::numeric_limits<float>::max();

CLI::Validator require_build_value(const std::string& value) {
  const auto check = [value](const std::string& text) {
    return text == value ? "" : "this program was built for " + value + ", not " + text;
  };
  return {check, value};
}

/// Accepts a decimal integer in [min, max]. CLI11 alone would parse 010 as 8 and an empty string as
/// 0, and wrap or clamp 64-bit values.
CLI::Validator require_integer(std::uint64_t min,
                               std::uint64_t max = std::numeric_limits<int>::max()) {
  const auto read = [min, max](std::string& text) -> std::string {
    std::uint64_t value = 0;
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data(), last, value);
    if (error != std::errc{} || end != last || value < min || value > max) {
      return "must be an integer from " + std::to_string(min) + " to " + std::to_string(max) +
             ", not `" + text + "`";
    }
    text = std::to_string(value);
    return "";
  };
  return {read, ""};
}

/// Accepts a number in [min, max], which `range_text` describes in the error.
CLI::Validator require_number(double min, double max, const std::string& range_text) {
  const auto check = [min, max, range_text](const std::string& text) {
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    const bool is_valid = !text.empty() && *end == '\0' && value >= min && value <= max;
    return is_valid ? "" : "must be a number " + range_text + ", not `" + text + "`";
  };
  return {check, ""};
}

void add_common_options(CLI::App& app, Options& options, const BuildVariant& build) {
  const auto core_count = static_cast<int>(std::thread::hardware_concurrency());
  options.thread_count = std::clamp(core_count, 1, max_default_thread_count);
  app.add_option("directory", options.model_directory,
                 "A Hugging Face directory of type ms_gla or gla")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--backend", "Where the model runs")->check(require_build_value(build.backend));
  app.add_option("--weights", "The weights' format in memory")
      ->check(require_build_value(build.weights));
  app.add_option("--threads", options.thread_count, "Threads of the CPU backend")
      ->transform(require_integer(1, max_thread_count))
      ->capture_default_str();
}

CLI::App* add_command(CLI::App& app, Generate& generate) {
  CLI::App* command = app.add_subcommand("generate", "Continue a prompt, or many");
  command->add_option("--prompt", generate.prompt, "The text to continue");
  command->add_option("--prompts", generate.prompt_file, "JSON Lines of many: {prompt}")
      ->check(CLI::ExistingFile)
      ->excludes("--prompt");
  command->add_option("--batch", generate.batch_size, "Prompts that run at once")
      ->transform(require_integer(1))
      ->needs("--prompts");
  command->option_defaults()->always_capture_default();
  command->add_option("--max-tokens", generate.max_tokens, "Stop after this many tokens")
      ->transform(require_integer(0));
  msgla::Sampling& sampling = generate.sampling;
  command->add_option("--temperature", sampling.temperature, "0 is greedy decoding")
      ->check(require_number(0, max_float, "from 0 up"));
  command->add_option("--top-k", sampling.top_k, "Sample from this many tokens; 0 is all")
      ->transform(require_integer(0));
  command->add_option("--top-p", sampling.top_p, "Sample from this probability mass")
      ->check(require_number(min_float, 1, "above 0 and at most 1"));
  command->add_option("--seed", sampling.seed, "The same seed gives the same text")
      ->transform(require_integer(0, max_seed));
  return command->parse_complete_callback([command] {
    if (command->count("--prompt") + command->count("--prompts") == 0) {
      throw std::runtime_error("--prompt or --prompts is required");
    }
  });
}

CLI::App* add_options(CLI::App* command, DocumentOptions& options) {
  command
      ->add_option("files", options.files, "Texts, or .bin or .npy token ids; each is one document")
      ->required()
      ->take_all()
      ->check(CLI::ExistingFile);
  command->add_option("--field", options.field, "Read JSON Lines, with documents under this key");
  command->add_option("--max-tokens", options.max_tokens, "Read only the start of each document")
      ->transform(require_integer(2));
  command
      ->add_option("--window", options.window_size,
                   "Reset the state for each window of this many tokens")
      ->transform(require_integer(2));
  command->add_option("--stride", options.stride, "Tokens between windows; by default half of one")
      ->transform(require_integer(1))
      ->needs("--window");
  command->add_flag("--json", options.is_json, "Print one JSON object");
  return command->parse_complete_callback([&options] {
    if (options.window_size && !options.stride) options.stride = *options.window_size / 2;
    if (options.stride && options.window_size && *options.stride > *options.window_size) {
      throw std::runtime_error("--stride must be at most --window (" +
                               std::to_string(*options.window_size) + "), got " +
                               std::to_string(*options.stride));
    }
  });
}

CLI::App* add_command(CLI::App& app, Score& score) {
  CLI::App* command = add_options(app.add_subcommand("score", "Measure the loss on texts"), score);
  command->add_flag("--by-position", score.by_position, "Also in bins of doubling width");
  command->add_option("--bin", score.bin_size, "Give each bin this many positions")
      ->transform(require_integer(1))
      ->needs("--by-position");
  return command;
}

CLI::App* add_command(CLI::App& app, Routing& routing) {
  return add_options(
      app.add_subcommand("routing", "Measure each branch's weight, contribution and half-life"),
      routing);
}

CLI::App* add_options(CLI::App* command, TaskOptions& task) {
  command->add_option("file", task.file, "JSON Lines")->required()->check(CLI::ExistingFile);
  command->add_flag("--each", task.prints_items, "Also print each item's result");
  command->add_flag("--json", task.is_json, "Print one JSON object");
  return command;
}

CLI::App* add_command(CLI::App& app, Choice& choice) {
  CLI::App* command = add_options(
      app.add_subcommand("choice", "Select the most likely choice: {context, choices, answer}"),
      choice);
  command->add_flag("--per-token", choice.per_token, "Compare means per token, not sums");
  return command;
}

CLI::App* add_command(CLI::App& app, LastWord& last_word) {
  return add_options(app.add_subcommand("last-word", "Predict the last word: {text}"), last_word);
}

CLI::App* add_command(CLI::App& app, Recall& recall) {
  CLI::App* command = add_options(
      app.add_subcommand("recall", "Score greedy answers by F1: {context, answer}"), recall);
  command->add_option("--max-tokens", recall.max_tokens, "Tokens in an answer")
      ->transform(require_integer(1))
      ->capture_default_str();
  return command;
}

CLI::App* add_command(CLI::App& app, Quantize& quantize) {
  CLI::App* command = app.add_subcommand("quantize", "Save the weights in the format of --weights");
  command->add_option("--out", quantize.output_directory, "The output directory; absent or empty")
      ->required();
  CLI::Option* calibration =
      command
          ->add_option("--calibration", quantize.calibration_file,
                       "A text, or token ids, on which to fit int4 weights to the original")
          ->check(CLI::ExistingFile);
  command->add_option("--steps", quantize.max_step_count, "The calibration's maximum step count")
      ->transform(require_integer(1))
      ->needs(calibration);
  return command;
}

CLI::App* add_command(CLI::App& app, Train& train) {
  CLI::App* command =
      app.add_subcommand("train", "Train; from scratch if the directory has no weights");
  command->add_option("files", train.files, "Texts, or .bin or .npy files of token ids")
      ->required()
      ->take_all()
      ->check(CLI::ExistingFile);
  command->add_option("--out", train.output_directory, "The output directory")->required();
  command->add_option("--steps", train.step_count, "The total step count")
      ->required()
      ->transform(require_integer(1));
  command->add_option("--valid", train.validation_file, "A text or token ids to score at each save")
      ->check(CLI::ExistingFile);
  command->add_option("--warmup", train.warmup_step_count, "Steps; by default 5% of all")
      ->transform(require_integer(0));
  command->add_flag("--recompute", train.recompute, "Save memory by running each block twice");
  CLI::Option* resume = command->add_flag("--resume", train.resume, "Continue the run in --out");
  command->add_flag("--overwrite", train.overwrite, "Replace the model in --out")->excludes(resume);
  command->option_defaults()->always_capture_default();
  command->add_option("--batch", train.batch_size, "Windows in a step")
      ->transform(require_integer(1));
  command->add_option("--context", train.context_size, "Tokens in a window")
      ->transform(require_integer(1));
  command->add_option("--lr", train.learning_rate, "The peak learning rate")
      ->check(require_number(min_float, max_float, "above 0"));
  command->add_option("--seed", train.seed, "Determines the initial weights and the windows")
      ->transform(require_integer(0, max_seed));
  command
      ->add_option("--per-pass", train.windows_per_pass, "Windows per forward pass; 0 is automatic")
      ->transform(require_integer(0));
  command->add_option("--save-every", train.save_interval, "Steps between saves")
      ->transform(require_integer(1));
  return command;
}

}  // namespace

std::optional<Options> parse_options(int argc, const char* const* argv, const BuildVariant& build) {
  CLI::App app("Runs a Multi-Scale Gated Linear Attention language model.", "lm");
  app.set_help_flag();
  app.set_help_all_flag("-h,--help", "Print this help");
  app.option_defaults()->take_last();
  app.fallthrough();             // the common options may follow the command
  app.require_subcommand(0, 1);  // requiring one here would hide a misspelled name

  Options options;
  Generate generate;
  Score score;
  Routing routing;
  Choice choice;
  LastWord last_word;
  Recall recall;
  Quantize quantize;
  Train train;
  add_common_options(app, options, build);
  const auto add = [&](auto& command) {
    add_command(app, command)->callback([&options, &command] { options.command = command; });
  };
  add(generate);
  add(score);
  add(routing);
  add(choice);
  add(last_word);
  add(recall);
  add_command(app, quantize)->callback([&] {
    if (app.count("--weights") == 0) throw std::runtime_error("quantize needs --weights");
    options.command = quantize;
  });
  add(train);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    app.exit(help);
    return std::nullopt;
  }
  if (app.get_subcommands().empty()) {
    throw std::runtime_error(
        "a command is required: generate, score, routing, choice, last-word, recall, quantize or "
        "train");
  }
  return options;
}

}  // namespace lm
