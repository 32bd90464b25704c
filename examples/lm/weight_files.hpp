// Decides whether training starts from a directory's weights or from scratch.
#pragma once

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#include "options.hpp"

namespace lm {

inline bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(
      parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

/// Tests only the name. Further extensions may follow, as in model.pt.gz.
inline bool is_weight_file(const std::filesystem::path& path) {
  std::string name = path.filename().string() + '.';
  for (char& character : name) character = static_cast<char>(std::tolower(character & 0xFF));
  if (contains_any(name, {".safetensors", ".pt.", ".pth.", ".ckpt.", ".distcp.", ".gguf.", ".ggml.",
                          ".onnx.", ".h5.", ".keras.", ".msgpack."})) {
    return true;
  }
  // The remaining extensions are also used for training data.
  if (contains_any(name, {"model", "weight", "checkpoint", "ckpt"})) {
    return contains_any(name, {".bin.", ".npz.", ".pkl.", ".zip.", ".tar.", ".tgz."});
  }
  return name.ends_with(".bin.") && !contains_any(name, {"train", "val", "test", "token", "data"});
}

inline bool contains_weight_file(const std::filesystem::path& directory) {
  std::error_code ignored;  // an unreadable directory has no entries
  return std::ranges::any_of(std::filesystem::directory_iterator(directory, ignored),
                             [](const auto& entry) { return is_weight_file(entry.path()); });
}

inline bool is_checkpoint_directory(const std::filesystem::path& directory) {
  const std::string name = directory.filename().string();
  return name.starts_with("checkpoint") || name.starts_with("ckpt") ||
         contains_weight_file(directory);
}

/// Returns false if `directory` has no weights, and throws if it has them only in a form that
/// cannot be loaded. The input files and the output directory of `command` do not count.
inline bool has_weights(const std::filesystem::path& directory, const Train& command) {
  namespace fs = std::filesystem;
  if (fs::exists(fs::symlink_status(directory / "model.safetensors")) ||
      fs::exists(fs::symlink_status(directory / "model.safetensors.index.json"))) {
    return true;
  }
  for (const fs::path& path : fs::directory_iterator(directory)) {
    const bool is_directory = fs::is_directory(path);
    if (is_directory ? !is_checkpoint_directory(path) : !is_weight_file(path)) continue;
    const auto is_same_file = [&](const fs::path& argument) {
      std::error_code ignored;
      return fs::equivalent(path, argument, ignored);
    };
    if (is_same_file(command.output_directory) || is_same_file(command.validation_file) ||
        std::ranges::any_of(command.files, is_same_file)) {
      continue;
    }
    throw std::runtime_error(
        directory.string() + ": has no model.safetensors, but has " + path.filename().string() +
        (is_directory ? "/; to fine-tune, pass the directory that holds the weights"
                      : "; to fine-tune, convert that to model.safetensors") +
        "; to train from scratch, pass a directory with only the config and the tokenizer");
  }
  return false;
}

}  // namespace lm
