// The file of a packed directory: safetensors whose data are the CPU backend's weights, byte for
// byte. docs/formats.md defines it. Any change to those bytes needs a new version.
#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "msgla/core/checksum.hpp"
#include "msgla/core/error.hpp"
#include "msgla/core/memory.hpp"
#include "msgla/core/weight_format.hpp"
#include "msgla/io/file.hpp"
#include "msgla/io/json.hpp"
#include "msgla/io/packed_migration.hpp"
#include "msgla/io/safetensors.hpp"
#include "msgla/layer/weights.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

inline constexpr const char* packed_file_name = "model.safetensors";
inline constexpr std::string_view packed_format_tag = "msgla";
inline constexpr int packed_version = 3;

/// Formats with the same bytes are stored under one name.
constexpr std::string_view get_stored_format_name(WeightFormat format) {
  return get_format_name(format == WeightFormat::bf16_dot ? WeightFormat::bf16 : format);
}

inline std::string format_checksum(std::span<const std::byte> data) {
  const auto [sum, sum_of_sums] = compute_checksum<std::uint64_t>(data);
  return std::to_string(sum) + ":" + std::to_string(sum_of_sums);
}

/// An entry is stored under the name of its first tensor.
inline const std::string& get_stored_name(const RegisteredEntry& registered) {
  return registered.tensors.front().tensor.name;
}

inline std::string make_packed_header(WeightFormat format, std::span<const RegisteredEntry> entries,
                                      std::span<const std::byte> data, std::uint64_t fingerprint) {
  Json header{{"__metadata__",
               {{"format", packed_format_tag},
                {"version", std::to_string(packed_version)},
                {"weights", get_stored_format_name(format)},
                {"checksum", format_checksum(data)}}}};
  if (fingerprint != 0) header["__metadata__"]["fingerprint"] = std::to_string(fingerprint);
  for (const RegisteredEntry& registered : entries) {
    const WeightEntry& entry = registered.entry;
    header[get_stored_name(registered)] = {
        {"dtype", "U8"},
        {"shape", Json::array({entry.bytes})},
        {"data_offsets", {entry.offset, entry.offset + entry.bytes}}};
  }
  return serialize_header(header);
}

inline bool is_packed(const SafeTensors& file) {
  return file.metadata("format") == packed_format_tag;
}

/// Returns the version.
inline int check_packed_metadata(const SafeTensors& file, WeightFormat format) {
  const std::string name = file.path().string();
  if (!is_packed(file)) fail(name, ": is not packed, so it cannot be mapped; load it as Weights");
  int version = packed_version;
  while (version > 0 && file.metadata("version") != std::to_string(version)) --version;
  if (version == 0) {
    fail(name, ": is packed in version `", file.metadata("version"),
         "`, but this release of msgla reads only versions 1 to ", packed_version);
  }
  if (file.metadata("weights") != get_stored_format_name(format)) {
    fail(name, ": holds ", file.metadata("weights"), " weights, but ", get_format_name(format),
         " was requested; another format needs the original checkpoint");
  }
  return version;
}

/// The file's tensors must be exactly `entries`, each at its offset.
inline void check_packed_entries(const SafeTensors& file,
                                 std::span<const RegisteredEntry> entries) {
  const std::string name = file.path().string();
  for (const RegisteredEntry& registered : entries) {
    const std::string& tensor = get_stored_name(registered);
    file.require<std::uint8_t>(tensor);
    const auto [begin, end] = file.data_offsets(tensor);
    const WeightEntry& entry = registered.entry;
    if (begin != entry.offset || end != entry.offset + entry.bytes) {
      fail(name, ": tensor ", tensor, " is at bytes ", begin, " to ", end,
           ", but the compiled config needs it at ", entry.offset, " to ",
           entry.offset + entry.bytes);
    }
  }
  if (const std::size_t count = file.names().size(); count != entries.size()) {
    fail(name, ": has ", count, " tensors, but the compiled config has ", entries.size());
  }
}

struct MappedFile {
  std::shared_ptr<const std::byte> data;
  std::uint64_t fingerprint = 0;  // of the original checkpoint; 0 if the file has none
};

/// Validates the tensors and the checksum of `file`, and maps its data.
inline std::shared_ptr<const std::byte> map_packed_data(const SafeTensors& file,
                                                        std::span<const RegisteredEntry> entries) {
  check_packed_entries(file, entries);
  const std::filesystem::path& path = file.path();
  const auto start = static_cast<std::size_t>(file.data_start());
  if (start % HostMemory::alignment != 0) {
    fail(path.string(), ": has been rewritten: its data do not start on a multiple of ",
         HostMemory::alignment, " bytes");
  }
  std::size_t bytes = 0;
  for (const RegisteredEntry& registered : entries) bytes += registered.entry.bytes;
  std::shared_ptr<const std::byte> mapping = File(path).map(start + bytes);
  const std::byte* data = mapping.get() + start;
  if (format_checksum({data, bytes}) != file.metadata("checksum")) {
    fail(path.string(), ": is corrupt: its data do not match its checksum");
  }
  return {std::move(mapping), data};
}

/// The same for an earlier version. If its layout is not that of `entries`, it returns a migrated
/// copy.
template <WeightMatrix Matrix>
std::shared_ptr<const std::byte> map_earlier_packed_data(const SafeTensors& file, int version,
                                                         std::span<const RegisteredEntry> entries,
                                                         std::size_t bytes) {
  const EarlierPackedLayout<Matrix> layout(version, entries);
  std::shared_ptr<const std::byte> data = map_packed_data(file, layout.get_entries());
  if (layout.is_current()) return data;
  const auto migrated = std::make_shared<Buffer<std::byte, HostMemory>>(bytes);
  layout.migrate(data.get(), migrated->data());
  return {migrated, migrated->data()};
}

/// Validates the entire file, and returns its weights, which have `bytes` bytes.
template <WeightMatrix Matrix>
MappedFile map_packed(const std::filesystem::path& path, std::span<const RegisteredEntry> entries,
                      std::size_t bytes) {
  const SafeTensors file(path);
  const int version = check_packed_metadata(file, Matrix::format);
  MappedFile mapped{version == packed_version
                        ? map_packed_data(file, entries)
                        : map_earlier_packed_data<Matrix>(file, version, entries, bytes)};
  const std::string_view fingerprint = file.metadata("fingerprint");
  std::from_chars(fingerprint.data(), fingerprint.data() + fingerprint.size(), mapped.fingerprint);
  return mapped;
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
