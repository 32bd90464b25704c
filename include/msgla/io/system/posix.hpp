// The functions of system.hpp for POSIX.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>

#include "msgla/core/abi.hpp"

namespace msgla::inline MSGLA_ABI::detail::io::system {

inline std::FILE* open_stream(const std::filesystem::path& path, bool for_writing) {
  return std::fopen(path.c_str(), for_writing ? "wbe" : "rbe");
}

inline bool seek_stream(std::FILE* stream, std::uint64_t offset) {
  return ::fseeko(stream, static_cast<off_t>(offset), SEEK_SET) == 0;
}

/// EINVAL: the file system has no fsync for this kind of file.
inline bool sync_descriptor(int descriptor) { return ::fsync(descriptor) == 0 || errno == EINVAL; }

inline bool sync_stream(std::FILE* stream) { return sync_descriptor(::fileno(stream)); }

inline std::shared_ptr<const std::byte> map_stream(std::FILE* stream, std::size_t size) {
#ifdef MAP_POPULATE
  constexpr int flags = MAP_PRIVATE | MAP_POPULATE;
#else
  constexpr int flags = MAP_PRIVATE;
#endif
  void* first = ::mmap(nullptr, size, PROT_READ, flags, ::fileno(stream), 0);
  if (first == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr): the system's macro
  return {static_cast<const std::byte*>(first),
          [first, size](const std::byte* /*data*/) { ::munmap(first, size); }};
}

class Directory {
 public:
  explicit Directory(const std::filesystem::path& path)
      : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {}

  Directory(const Directory&) = delete;
  Directory& operator=(const Directory&) = delete;
  ~Directory() {
    if (is_open()) ::close(descriptor_);
  }

  [[nodiscard]] bool is_open() const { return descriptor_ >= 0; }
  [[nodiscard]] bool sync() const { return sync_descriptor(descriptor_); }

  [[nodiscard]] bool try_lock() const {
    return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  }

 private:
  int descriptor_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::io::system
