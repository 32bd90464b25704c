// Recognizes the files that are commonly passed in error for a text or for token ids.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "msgla/core/error.hpp"
#include "msgla/io/file.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// The number of leading bytes from which a file's format is determined.
inline constexpr std::size_t format_sample_size = std::size_t{1} << 16U;

/// Returns the next `size` bytes, or fewer at the end of the file.
inline std::string read_bytes(const File& file, std::size_t size) {
  std::string bytes(size, '\0');
  bytes.resize(file.read(std::as_writable_bytes(std::span<char>(bytes))));
  return bytes;
}

/// Fails if `prefix`, the first bytes of the file `name`, is that of an archive or a container.
inline void reject_container_format(std::string_view name, std::string_view prefix) {
  using namespace std::string_view_literals;
  struct Signature {
    std::size_t offset;
    std::string_view magic;
    std::string_view cause;
  };
  static constexpr std::array signatures{
      Signature{0, "\x1f\x8b\x08", "is compressed with gzip; decompress it"},
      Signature{0, "\xfd\x37zXZ", "is compressed with xz; decompress it"},
      Signature{0, "\x28\xb5\x2f\xfd", "is compressed with zstd; decompress it"},
      Signature{0, "\x04\x22\x4d\x18", "is compressed with lz4; decompress it"},
      Signature{4, "1AY&SY", "is compressed with bzip2; decompress it"},
      Signature{0, "PK\x03\x04", "is a zip archive, such as .npz, .pt or .docx; extract its data"},
      Signature{0, "7z\xbc\xaf\x27\x1c", "is a 7z archive; extract it"},
      Signature{257, "ustar\0"sv, "is a tar archive; extract it"},
      Signature{257, "ustar  \0"sv, "is a tar archive; extract it"},
      Signature{0, "PAR1\x15", "is a Parquet file; export its text"},
      Signature{0, "ARROW1\0"sv, "is an Arrow file; export its text"},
      Signature{0, "%PDF-", "is a PDF file; export its text"},
      Signature{0, "\x89HDF\r\n", "is an HDF5 file; export its data"},
      Signature{0, "version https://git-lfs", "is a Git LFS pointer; run `git lfs pull`"}};
  for (const auto& [offset, magic, cause] : signatures) {
    if (offset < prefix.size() && prefix.substr(offset).starts_with(magic)) fail(name, ": ", cause);
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
