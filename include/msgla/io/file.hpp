// A file that is read in sequence, mapped, or written durably.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include "msgla/core/error.hpp"
#include "msgla/io/system/system.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

/// Fails with the reason in `errno` unless `succeeded`. `action` is a participle, such as "read".
inline void check_system_call(bool succeeded, const std::filesystem::path& path,
                              std::string_view action) {
  if (succeeded) return;
  const std::string reason = std::generic_category().message(errno);
  fail(path.string(), ": cannot be ", action, ": ", reason);
}

/// An open file, without a buffer. Errors include its path.
class File {
 public:
  enum class Mode { read, write };

  /// Mode::write creates the file, or truncates it.
  explicit File(const std::filesystem::path& path, Mode mode = Mode::read)
      : path_(path), stream_(system::open_stream(path, mode == Mode::write)) {
    check(stream_ != nullptr, "opened");
    std::setvbuf(stream_, nullptr, _IONBF, 0);
  }

  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { std::fclose(stream_); }

  /// Fills `buffer` from the current offset, and returns the byte count, which is less than the
  /// buffer's size only at the end of the file.
  [[nodiscard]] std::size_t read(std::span<std::byte> buffer) const {
    std::size_t size = 0;
    while (size < buffer.size() && std::feof(stream_) == 0) {
      size += std::fread(&buffer[size], 1, buffer.size() - size, stream_);
      check_transfer("read");
    }
    return size;
  }

  void seek(std::uint64_t offset) const { check(system::seek_stream(stream_, offset), "read"); }

  void write(std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
      bytes = bytes.subspan(std::fwrite(bytes.data(), 1, bytes.size(), stream_));
      check_transfer("written");
    }
  }

  /// Returns once all that was written is on the disk.
  void sync() const { check(system::sync_stream(stream_), "written"); }

  /// The first `size` bytes, read-only. They outlive this object.
  [[nodiscard]] std::shared_ptr<const std::byte> map(std::size_t size) const {
    std::shared_ptr<const std::byte> mapping = system::map_stream(stream_, size);
    check(mapping != nullptr, "mapped");
    return mapping;
  }

 private:
  void check(bool succeeded, std::string_view action) const {
    check_system_call(succeeded, path_, action);
  }

  /// A transfer that a signal interrupted can continue.
  void check_transfer(std::string_view action) const {
    if (std::ferror(stream_) == 0) return;
    check(errno == EINTR, action);
    std::clearerr(stream_);
  }

  std::filesystem::path path_;
  std::FILE* stream_;
};

}  // namespace msgla::inline MSGLA_ABI::detail::io
