// Replaces files only after all of their new contents are on the disk.
#pragma once

#include <concepts>
#include <filesystem>
#include <span>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "msgla/core/error.hpp"
#include "msgla/io/directory.hpp"
#include "msgla/io/file.hpp"
#include "msgla/io/input_file.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

inline std::filesystem::path get_temporary_path(std::filesystem::path path) {
  return path += ".partial";
}

/// Makes the creation, renaming or removal of `path` durable.
inline void sync_parent_directory(const std::filesystem::path& path) {
  sync_directory(path.has_parent_path() ? path.parent_path() : ".");
}

/// Writes go to temporary files, which the destructor removes; nothing else changes before
/// `commit`. That applies the operations in the order of their calls, each atomically and durably,
/// so a crash during it leaves a prefix of them applied.
class FileTransaction {
 public:
  FileTransaction() = default;
  FileTransaction(const FileTransaction&) = delete;
  FileTransaction& operator=(const FileTransaction&) = delete;

  ~FileTransaction() {
    std::error_code ignored;
    for (const Operation& operation : operations_) {
      if (std::filesystem::is_directory(operation.temporary_path, ignored)) continue;  // not ours
      std::filesystem::remove(operation.temporary_path, ignored);
    }
  }

  template <std::invocable<const File&> Write>
  void write(const std::filesystem::path& path, Write write_content) {
    operations_.push_back({path, get_temporary_path(path)});
    const File file(operations_.back().temporary_path, File::Mode::write);
    write_content(file);
    file.sync();
  }

  void write_text(const std::filesystem::path& path, std::string_view text) {
    write(path,
          [text](const File& file) { file.write(std::as_bytes(std::span<const char>(text))); });
  }

  void remove(const std::filesystem::path& path) {
    if (is_present(path)) operations_.push_back({path, {}});
  }

  /// If it fails, the remaining temporary files stay: they may be the only copy of their content.
  void commit() {
    for (const auto& [path, temporary_path] : std::exchange(operations_, {})) {
      std::error_code error;
      if (temporary_path.empty()) {
        std::filesystem::remove(path, error);
      } else {
        std::filesystem::rename(temporary_path, path, error);
      }
      if (error) fail(path.string(), ": cannot be written: ", error.message());
      sync_parent_directory(path);
    }
  }

 private:
  struct Operation {
    std::filesystem::path path;
    std::filesystem::path temporary_path;  // empty for a removal
  };

  std::vector<Operation> operations_;
};

/// Atomically replaces `path` by the file that `write_content` fills.
template <std::invocable<const File&> Write>
void replace_file(const std::filesystem::path& path, Write write_content) {
  FileTransaction transaction;
  transaction.write(path, std::move(write_content));
  transaction.commit();
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
