// Locks a directory, and makes changes to its entries durable.
#pragma once

#include <filesystem>
#include <system_error>

#include "msgla/core/error.hpp"
#include "msgla/io/file.hpp"
#include "msgla/io/system/system.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

/// An exclusive advisory lock until destruction. It fails if another writer holds one.
class DirectoryLock {
 public:
  explicit DirectoryLock(const std::filesystem::path& path) : directory_(path) {
    check_system_call(directory_.is_open(), path, "opened");
    if (!directory_.try_lock()) {
      fail(path.string(),
           ": is in use by another run; wait for it, or choose another output directory");
    }
  }

 private:
  system::Directory directory_;
};

/// Makes the creation, renaming and removal of the entries of `path` durable.
inline void sync_directory(const std::filesystem::path& path) {
  const system::Directory directory(path);
  check_system_call(directory.is_open(), path, "opened");
  check_system_call(directory.sync(), path, "written");
}

/// Returns false, and removes nothing, if `path` is anything else.
inline bool remove_empty_directory(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(std::filesystem::symlink_status(path, ignored)) &&
         std::filesystem::remove(path, ignored);
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
