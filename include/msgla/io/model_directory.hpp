// The metadata files of a model directory, and its atomic creation.
#pragma once

#include <array>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <system_error>

#include "msgla/core/error.hpp"
#include "msgla/io/directory.hpp"
#include "msgla/io/file_transaction.hpp"
#include "msgla/io/input_file.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

/// The files of a model directory besides its weights.
inline constexpr std::array metadata_file_names{"config.json", "generation_config.json",
                                                "special_tokens_map.json", "tokenizer.json",
                                                "tokenizer_config.json"};

/// Maps each of `metadata_file_names` that a directory has to its content.
using MetadataFiles = std::map<std::string, std::string, std::less<>>;

inline MetadataFiles read_metadata_files(const std::filesystem::path& directory) {
  MetadataFiles metadata_files;
  for (const char* name : metadata_file_names) {
    if (!is_present(directory / name)) continue;
    InputFile file(directory / name);
    metadata_files[name] = file.read_text(0, static_cast<std::size_t>(file.size()));
  }
  return metadata_files;
}

/// Copies the config and tokenizer files into a new directory.
inline void copy_metadata_files(const std::filesystem::path& source_directory,
                                const std::filesystem::path& output_directory) {
  FileTransaction transaction;
  for (const auto& [name, content] : read_metadata_files(source_directory)) {
    transaction.write_text(output_directory / name, content);
  }
  transaction.commit();
}

inline void check_absent_or_empty(const std::filesystem::path& directory, const std::string& name) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (is_present(directory) &&
      !(fs::is_directory(directory, error) && fs::is_empty(directory, error))) {
    fail(name, ": already exists; remove it, or choose another name");
  }
}

/// Creates the directory `path`, and replaces nothing. Files are written to a temporary sibling,
/// which `commit` renames; otherwise the destructor removes it.
class StagedDirectory {
 public:
  explicit StagedDirectory(const std::filesystem::path& path) : name_(path.string()) {
    namespace fs = std::filesystem;
    if (path.empty()) fail("the path of the output directory is empty");
    std::error_code error;
    path_ = fs::weakly_canonical(fs::absolute(path, error), error);
    if (!path_.has_filename()) path_ = path_.parent_path();
    check_absent_or_empty(path_, name_);
    // A training run's output directory is empty until its first save.
    if (is_present(path_)) lock_.emplace(path);
    staging_path_ = path_;
    staging_path_ += ".partial-" + std::to_string(std::random_device{}());
    if (!fs::create_directories(staging_path_, error)) {
      fail(name_, ": cannot be created: ", error.message());
    }
  }

  StagedDirectory(const StagedDirectory&) = delete;
  StagedDirectory& operator=(const StagedDirectory&) = delete;

  ~StagedDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(staging_path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& get_staging_path() const { return staging_path_; }

  /// Also fails if a file has been created under `path` since construction.
  void commit() const {
    sync_directory(staging_path_);
    std::error_code error;
    std::filesystem::rename(staging_path_, path_, error);
    // Windows does not replace even an empty directory.
    if (error && remove_empty_directory(path_))
      std::filesystem::rename(staging_path_, path_, error);
    if (error) {
      check_absent_or_empty(path_, name_);
      fail(name_, ": cannot be created: ", error.message());
    }
    sync_parent_directory(path_);
  }

 private:
  std::string name_;
  std::filesystem::path path_;
  std::filesystem::path staging_path_;
  std::optional<DirectoryLock> lock_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::io
