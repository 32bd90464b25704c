// Reads tensors from a safetensors file.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "msgla/core/error.hpp"
#include "msgla/io/input_file.hpp"
#include "msgla/io/safetensors_header.hpp"
#include "msgla/io/upcast.hpp"

namespace msgla::inline MSGLA_ABI {

namespace detail::io {

/// What tensors are read as: float from F32, F16 or BF16, std::uint8_t from U8, std::int32_t from
/// I32.
template <class T>
concept ReadableElement =
    std::same_as<T, float> || std::same_as<T, std::uint8_t> || std::same_as<T, std::int32_t>;

}  // namespace detail::io

/// Validates the header at construction, and reads data on demand. Thread-safe.
class SafeTensors {
 public:
  explicit SafeTensors(std::filesystem::path path) : path_(std::move(path)) {
    detail::io::InputFile file(path_);
    header_ = detail::io::read_safetensors_header(file);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// In alphabetical order.
  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> tensor_names;
    tensor_names.reserve(header_.tensors.size());
    for (const auto& entry : header_.tensors) tensor_names.push_back(entry.first);
    return tensor_names;
  }

  [[nodiscard]] bool contains(std::string_view name) const {
    return header_.tensors.contains(name);
  }
  [[nodiscard]] std::vector<int> shape(std::string_view name) const { return find(name).shape; }

  /// As the file spells it: "F32", "BF16", ...
  [[nodiscard]] std::string dtype(std::string_view name) const { return find(name).dtype; }

  /// An entry of the header's `__metadata__`; empty if there is none.
  [[nodiscard]] std::string_view metadata(std::string_view key) const {
    const auto found = header_.metadata.find(key);
    return found == header_.metadata.end() ? std::string_view{} : found->second;
  }

  /// The file offset of the data, in bytes.
  [[nodiscard]] std::uint64_t data_start() const { return header_.data_begin; }

  /// The byte range of the tensor `name`, relative to `data_start`.
  [[nodiscard]] std::pair<std::uint64_t, std::uint64_t> data_offsets(std::string_view name) const {
    return {find(name).begin - data_start(), find(name).end - data_start()};
  }

  /// Fails unless the tensor `name` can be read as T.
  template <detail::io::ReadableElement T>
  void require(std::string_view name) const {
    const std::string& stored = find(name).dtype;
    if constexpr (std::same_as<T, float>) {
      if (stored != "F32" && stored != "F16" && stored != "BF16") {
        reject(name, " is ", stored, ", not F32, F16 or BF16");
      }
    } else {
      const std::string_view expected = std::same_as<T, std::uint8_t> ? "U8" : "I32";
      if (stored != expected) reject(name, " is ", stored, ", not ", expected);
    }
  }

  /// Returns all elements of the tensor `name`, in row-major order.
  template <detail::io::ReadableElement T>
  [[nodiscard]] std::vector<T> read(std::string_view name) const {
    std::vector<T> values(find(name).element_count);
    read_into<T>(name, values);
    return values;
  }

  /// Fills `out` with the elements of the tensor `name` from the index `first` on.
  template <detail::io::ReadableElement T>
  void read_into(std::string_view name, std::span<T> out, std::size_t first = 0) const {
    require<T>(name);
    const detail::io::StoredTensor& tensor = find(name);
    if (first > tensor.element_count || out.size() > tensor.element_count - first) {
      reject(name, " has ", tensor.element_count, " elements, too few to read ", out.size(),
             " from ", first, " on");
    }
    detail::io::InputFile file(path_);
    if constexpr (std::same_as<T, float>) {
      if (tensor.dtype != "F32") return read_upcast(file, tensor, first, out);
    }
    file.read(tensor.begin + first * sizeof(T), std::as_writable_bytes(out));
  }

 private:
  /// Reads through a cache-sized buffer. The copy also aligns the data.
  static void read_upcast(detail::io::InputFile& file, const detail::io::StoredTensor& tensor,
                          std::size_t first, std::span<float> out) {
    namespace io = detail::io;
    constexpr std::size_t buffer_size = std::size_t{1} << 16;
    const auto upcast = tensor.dtype == "F16" ? &io::upcast_all<io::f16_to_float>
                                              : &io::upcast_all<io::bf16_to_float>;
    std::vector<std::uint16_t> buffer;
    for (std::size_t offset = 0; offset < out.size(); offset += buffer.size()) {
      buffer.resize(std::min(buffer_size, out.size() - offset));
      file.read(tensor.begin + (first + offset) * sizeof(std::uint16_t),
                std::as_writable_bytes(std::span(buffer)));
      upcast(buffer, out.subspan(offset));
    }
  }

  [[nodiscard]] const detail::io::StoredTensor& find(std::string_view name) const {
    const auto found = header_.tensors.find(name);
    if (found == header_.tensors.end()) reject(name, " is missing");
    return found->second;
  }

  template <class... Parts>
  [[noreturn]] void reject(std::string_view name, const Parts&... reason) const {
    detail::fail(path_.string(), ": tensor ", name, reason...);
  }

  std::filesystem::path path_;
  detail::io::SafeTensorsHeader header_;
};

}  // namespace msgla::inline MSGLA_ABI
