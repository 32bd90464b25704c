// The functions of system.hpp for Windows.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>

#include "msgla/core/abi.hpp"

// Not all of <windows.h>, so that a program can still include that with options of its own.
#include "msgla/core/push_macros.inc"
// clang-format off
#include <io.h>
#include <windef.h>
#include <winbase.h>
// clang-format on
#include "msgla/core/pop_macros.inc"

namespace msgla::inline MSGLA_ABI::detail::io::system {

using Handle = std::unique_ptr<void, decltype(&::CloseHandle)>;

/// Takes the result of a call that returns null or INVALID_HANDLE_VALUE on failure.
inline Handle adopt_handle(HANDLE handle) {
  return {handle == INVALID_HANDLE_VALUE ? nullptr : handle, &::CloseHandle};
}

inline void set_errno_from_last_error() {
  const auto condition =
      std::system_category().default_error_condition(static_cast<int>(::GetLastError()));
  errno = condition.category() == std::generic_category() ? condition.value() : EIO;
}

inline std::FILE* open_stream(const std::filesystem::path& path, bool for_writing) {
  return ::_wfopen(path.c_str(), for_writing ? L"wbN" : L"rbN");
}

inline bool seek_stream(std::FILE* stream, std::uint64_t offset) {
  return ::_fseeki64(stream, static_cast<std::int64_t>(offset), SEEK_SET) == 0;
}

inline bool sync_stream(std::FILE* stream) { return ::_commit(::_fileno(stream)) == 0; }

inline std::shared_ptr<const std::byte> map_stream(std::FILE* stream, std::size_t size) {
  auto* const file = reinterpret_cast<HANDLE>(::_get_osfhandle(::_fileno(stream)));
  const Handle mapping =
      adopt_handle(::CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr));
  const void* first = mapping ? ::MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, size) : nullptr;
  if (first == nullptr) {
    set_errno_from_last_error();
    return nullptr;
  }
  return {static_cast<const std::byte*>(first),
          [](const std::byte* data) { ::UnmapViewOfFile(data); }};
}

/// It keeps no handle of the directory, which would prevent its removal.
class Directory {
 public:
  explicit Directory(const std::filesystem::path& path) {
    const Handle handle = adopt_handle(
        ::CreateFileW(path.c_str(), 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                      nullptr, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr));
    is_open_ = handle && ::GetFileInformationByHandle(handle.get(), &information_) != 0;
    if (!is_open_) set_errno_from_last_error();
  }

  [[nodiscard]] bool is_open() const { return is_open_; }

  /// Windows cannot flush a directory. NTFS journals changes to one in order.
  [[nodiscard]] bool sync() const { return true; }

  /// Windows cannot lock a directory either. The lock is a kernel object with the directory's id in
  /// its name, which exists as long as a process has it open.
  [[nodiscard]] bool try_lock() {
    std::wstring name = L"Global\\msgla";
    for (const DWORD id : {information_.dwVolumeSerialNumber, information_.nFileIndexHigh,
                           information_.nFileIndexLow}) {
      name += L'-' + std::to_wstring(id);
    }
    ::SetLastError(ERROR_SUCCESS);
    lock_ = adopt_handle(::CreateEventW(nullptr, FALSE, FALSE, name.c_str()));
    const DWORD error = ::GetLastError();
    return error != ERROR_ALREADY_EXISTS && error != ERROR_ACCESS_DENIED;  // another user's
  }

 private:
  BY_HANDLE_FILE_INFORMATION information_{};
  bool is_open_ = false;
  Handle lock_ = adopt_handle(nullptr);
};

}  // namespace msgla::inline MSGLA_ABI::detail::io::system
