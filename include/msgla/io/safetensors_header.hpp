// The header of a safetensors file: a u64 length, then JSON with each tensor's type, shape and
// offsets.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "msgla/core/error.hpp"
#include "msgla/core/integer.hpp"
#include "msgla/core/memory.hpp"
#include "msgla/io/input_file.hpp"
#include "msgla/io/json.hpp"
#include "msgla/io/limits.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

static_assert(std::endian::native == std::endian::little,
              "msgla: reading safetensors needs a little-endian machine");

inline constexpr std::size_t length_bytes = sizeof(std::uint64_t);

struct StoredTensor {
  std::string dtype;
  std::vector<int> shape;
  std::size_t element_count = 0;
  std::uint64_t begin = 0;  // bytes from the start of the file
  std::uint64_t end = 0;
};

struct SafeTensorsHeader {
  std::map<std::string, StoredTensor, std::less<>> tensors;
  std::map<std::string, std::string, std::less<>> metadata;
  std::uint64_t data_begin = 0;
};

inline std::string format_shape(std::span<const int> shape) {
  std::string text;
  for (const int extent : shape) text.append(text.empty() ? "" : ", ") += std::to_string(extent);
  return "[" + text + "]";
}

inline std::size_t get_element_size(const JsonField& dtype) {
  using Width = std::pair<std::string_view, std::size_t>;
  constexpr std::array widths{
      Width{"BOOL", 1}, Width{"U8", 1},  Width{"I8", 1},  Width{"F8_E4M3", 1}, Width{"F8_E5M2", 1},
      Width{"U16", 2},  Width{"I16", 2}, Width{"F16", 2}, Width{"BF16", 2},    Width{"U32", 4},
      Width{"I32", 4},  Width{"F32", 4}, Width{"U64", 8}, Width{"I64", 8},     Width{"F64", 8}};
  for (const auto& [name, bytes] : widths) {
    if (name == dtype.get_text()) return bytes;
  }
  dtype.reject("that is not a supported safetensors dtype");
}

inline StoredTensor parse_tensor(const JsonField& entry, std::uint64_t data_begin) {
  constexpr std::int64_t max_offset = std::int64_t{1} << 52;
  constexpr std::size_t max_bytes = std::numeric_limits<std::ptrdiff_t>::max();

  StoredTensor tensor{.dtype = entry["dtype"].get_text(), .shape = entry["shape"].get_ints(0)};
  const std::size_t width = get_element_size(entry["dtype"]);
  std::size_t bytes = width;
  for (const int extent : tensor.shape) {
    const auto factor = static_cast<std::size_t>(extent);
    if (factor != 0 && bytes > max_bytes / factor) {
      entry["shape"].reject("its size in bytes overflows");
    }
    bytes *= factor;
  }
  tensor.element_count = bytes / width;

  const JsonField offsets = entry["data_offsets"];
  if (offsets.size() != 2) offsets.reject("it must be a start and an end");
  const auto read_offset = [&](std::size_t index) {
    return static_cast<std::uint64_t>(offsets.at(index).get_int64(0, max_offset));
  };
  tensor.begin = data_begin + read_offset(0);
  tensor.end = data_begin + read_offset(1);
  if (tensor.end != tensor.begin + bytes) {
    offsets.reject(tensor.dtype, " ", format_shape(tensor.shape), " takes ", bytes, " bytes");
  }
  return tensor;
}

/// The tensors must fill the rest of the file, with no gap and no overlap.
inline void check_coverage(const SafeTensorsHeader& header, const InputFile& file) {
  std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string_view>> ranges;
  ranges.reserve(header.tensors.size());
  for (const auto& [name, tensor] : header.tensors) {
    ranges.emplace_back(tensor.begin, tensor.end, name);
  }
  std::ranges::sort(ranges);

  std::uint64_t covered = header.data_begin;
  for (const auto& [begin, end, name] : ranges) {
    if (begin < covered) fail(file.get_name(), ": tensor ", name, " overlaps the one before it");
    if (begin > covered) fail(file.get_name(), ": has a gap before tensor ", name);
    covered = end;
  }
  if (covered > file.size()) {
    fail(file.get_name(), ": is truncated: it has ", file.size(), " of ", covered, " bytes");
  }
  if (covered < file.size()) {
    fail(file.get_name(), ": has ", file.size() - covered, " bytes after its last tensor");
  }
}

/// torch.save writes a zip archive around a pickle, or in its old format the bare pickle.
inline void reject_pickle(InputFile& file) {
  const std::string prefix = file.read_prefix();
  // A header's length can begin with the same bytes, but a brace follows it.
  if (prefix.size() > 8 && prefix[8] == '{') return;
  const bool is_pickle =
      prefix.size() > 8 && prefix[0] == '\x80' && prefix[1] >= 2 && prefix[1] <= 5;
  if (is_pickle || prefix.starts_with("PK\3\4")) {
    fail(file.get_name(), ": is a PyTorch pickle; convert it to safetensors");
  }
}

inline std::size_t read_header_length(InputFile& file) {
  std::uint64_t length = 0;
  if (file.size() < length_bytes) {
    fail(file.get_name(), ": is truncated: it has only ", file.size(), " bytes");
  }
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > max_json_bytes) {
    fail(file.get_name(), ": is not a safetensors file: its header would take ", length,
         " bytes, over the limit of ", max_json_bytes);
  }
  if (length > file.size() - length_bytes) {
    fail(file.get_name(), ": is truncated: it has ", file.size(), " bytes, and a header of ",
         length);
  }
  return static_cast<std::size_t>(length);
}

inline SafeTensorsHeader read_safetensors_header(InputFile& file) {
  reject_lfs_pointer(file);
  reject_pickle(file);
  const std::size_t length = read_header_length(file);
  const JsonDocument header(file.get_name() + " (header)", file, length_bytes, length,
                            TensorLevel{1});

  SafeTensorsHeader result{.tensors = {}, .metadata = {}, .data_begin = length_bytes + length};
  header.get_root().for_each_member([&](const std::string& name, const JsonField& entry) {
    if (name != "__metadata__") {
      result.tensors.emplace(name, parse_tensor(entry, result.data_begin));
      return;
    }
    for (const auto& item : entry.get_json().items()) {
      if (item.value().is_string()) result.metadata[item.key()] = item.value().get<std::string>();
    }
  });
  check_coverage(result, file);
  return result;
}

/// Returns the length and the text of `header`, padded so that the data after them are aligned.
inline std::string serialize_header(const Json& header) {
  std::string text = header.dump();
  text.resize(round_up(length_bytes + text.size(), HostMemory::alignment) - length_bytes, ' ');
  const auto length = std::bit_cast<std::array<char, length_bytes>>(std::uint64_t{text.size()});
  return text.insert(0, length.data(), length_bytes);
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
