// Small files for the readers' tests.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace msgla::test {

using Json = nlohmann::json;

/// A new directory, removed with this object. Its name has spaces and is not ASCII, as users' are.
class TempDirectory {
 public:
  TempDirectory() {
    std::random_device random;
    do {
      path_ = std::filesystem::temp_directory_path() / ("msgla tést " + std::to_string(random()));
    } while (!std::filesystem::create_directory(path_));
  }
  TempDirectory(const TempDirectory&) = delete;
  TempDirectory& operator=(const TempDirectory&) = delete;
  ~TempDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  std::filesystem::path write(const std::filesystem::path& name, std::string_view content) {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << content;
    return file;
  }

 private:
  std::filesystem::path path_;
};

template <class T>
std::string to_bytes(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const char*>(values.data());
  return {first, first + values.size() * sizeof(T)};
}

inline std::string make_safetensors_file(const std::string& header, const std::string& data) {
  return to_bytes<std::uint64_t>({header.size()}) + header + data;
}

struct RawTensor {
  std::string dtype;
  std::vector<int> shape;
  std::string data;
};

using RawTensors = std::map<std::string, RawTensor>;

/// The header has an odd length, so that no tensor is aligned.
inline std::string make_safetensors_file(const RawTensors& tensors) {
  Json entries = {{"__metadata__", {{"format", "pt"}}}};
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    entries[name] = {{"dtype", tensor.dtype},
                     {"shape", tensor.shape},
                     {"data_offsets", {data.size(), data.size() + tensor.data.size()}}};
    data += tensor.data;
  }
  std::string header = entries.dump();
  header.resize(header.size() | 1, ' ');
  return make_safetensors_file(header, data);
}

/// `"0":0,"1":0,` and so on.
inline std::string make_numbered_members(int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += '"' + std::to_string(i) + R"(":0,)";
  return text;
}

inline constexpr const char* lfs_pointer =
    "version https://git-lfs.github.com/spec/v1\noid sha256:0123456789abcdef\nsize 1914432\n";

}  // namespace msgla::test
