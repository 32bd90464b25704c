// The parsed command line.
#pragma once

#include <cstdint>
#include <filesystem>
#include <msgla/ops/sample.hpp>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace lm {

struct Generate {
  std::string prompt;
  std::filesystem::path prompt_file;  // if not empty, JSON Lines in place of `prompt`
  int batch_size = 0;                 // 0 is automatic
  int max_tokens = 64;
  msgla::Sampling sampling;
};

/// The input documents, and their division into windows.
struct DocumentOptions {
  std::vector<std::filesystem::path> files;
  std::optional<std::string> field;  // if set, the files are JSON Lines, with a document a line
  std::optional<int> max_tokens;     // of each document
  std::optional<int> window_size;    // if not set, the state is carried through each document
  std::optional<int> stride;         // set with the window
  bool is_json = false;
};

struct Score : DocumentOptions {
  bool by_position = false;
  std::optional<int> bin_size;  // in positions; if not set, each bin is twice the previous one
};

struct Routing : DocumentOptions {};

/// A JSON Lines file with an item on each line.
struct TaskOptions {
  std::filesystem::path file;
  bool prints_items = false;
  bool is_json = false;
};

struct Choice : TaskOptions {
  bool per_token = false;
};

struct LastWord : TaskOptions {};

struct Recall : TaskOptions {
  int max_tokens = 32;
};

struct Quantize {
  std::filesystem::path output_directory;
  std::filesystem::path calibration_file;  // empty for none
  std::optional<int> max_step_count;
};

struct Train {
  std::vector<std::filesystem::path> files;
  std::filesystem::path output_directory;
  std::filesystem::path validation_file;
  int step_count = 0;
  int batch_size = 32;
  int context_size = 2048;
  double learning_rate = 3e-4;
  std::optional<int> warmup_step_count;
  std::uint64_t seed = 0;
  int windows_per_pass = 0;
  bool recompute = false;
  int save_interval = 1000;  // steps
  bool resume = false;
  bool overwrite = false;
};

struct Options {
  std::filesystem::path model_directory;
  int thread_count = 1;
  std::variant<Generate, Score, Routing, Choice, LastWord, Recall, Quantize, Train> command;
};

/// The one backend and weight format that a program was compiled for.
struct BuildVariant {
  std::string backend;
  std::string weights;
};

/// Returns nothing if it printed the help. Throws if the command line is invalid.
std::optional<Options> parse_options(int argc, const char* const* argv, const BuildVariant& build);

}  // namespace lm
