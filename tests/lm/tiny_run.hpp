// Runs lm's train command in this process, on the tiny config of training-v1.
#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <string>

#include "engine_impl.hpp"
#include "io/files.hpp"
#include "train.hpp"

namespace msgla::test {

using TinyConfig = ModelConfig<Config<Hidden<4>, Scales<1, 2>, Heads<1, 1>>, Blocks<1>, Mlp<4>,
                               Vocab<256>, TiedEmbeddings>;

inline constexpr const char* fixture_directory = MSGLA_TEST_FIXTURES;

inline std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// Maps the name of each regular file to its content.
inline std::map<std::string, std::string> read_directory(const std::filesystem::path& directory) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(directory)) {
    if (entry.is_regular_file()) files[entry.path().filename()] = read_file(entry.path());
  }
  return files;
}

/// By default, it trains from scratch for 4 steps.
struct TinyRun {
  TinyRun() {
    const std::filesystem::path fixtures = fixture_directory;
    source = temp.write("source/config.json", read_file(fixtures / "config.json")).parent_path();
    command.files = {temp.write("text.txt", read_file(fixtures / "text.txt"))};
    command.output_directory = temp.path() / "out";
    command.step_count = 4;
    command.batch_size = 4;
    command.context_size = 16;
    command.learning_rate = 0.1;
  }

  void train() const { lm::run_command<TinyConfig>(command, source, Cpu{}); }

  void check_fails(const std::string& cause) const {
    CHECK_THROWS_WITH(train(), doctest::Contains(cause.c_str()));
  }

  /// Trains as if a signal arrived during the first step.
  void train_until_signal() const {
    lm::is_stop_requested = 1;
    check_fails("continue with --resume");
    lm::is_stop_requested = 0;
  }

  [[nodiscard]] std::string read_output(const char* name) const {
    return read_file(command.output_directory / name);
  }

  TempDirectory temp;
  std::filesystem::path source;
  lm::Train command;
};

}  // namespace msgla::test
