// Writes a model.safetensors for a program to load.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <ios>
#include <msgla/msgla.hpp>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

inline void write_weights(const std::filesystem::path& directory,
                          const std::vector<msgla::TensorInfo>& tensors) {
  const msgla::InitialValues fill;
  nlohmann::json entries;
  std::vector<float> values;
  for (const msgla::TensorInfo& tensor : tensors) {
    const std::size_t first = values.size();
    values.resize(first + tensor.size());
    fill(tensor, std::span(values).subspan(first));
    entries[tensor.name] = {
        {"dtype", "F32"},
        {"shape", tensor.shape},
        {"data_offsets", {first * sizeof(float), values.size() * sizeof(float)}}};
  }
  const std::string header = entries.dump();
  const std::uint64_t length = header.size();
  std::ofstream file(directory / "model.safetensors", std::ios::binary);
  file.write(reinterpret_cast<const char*>(&length), sizeof length) << header;
  file.write(reinterpret_cast<const char*>(values.data()),
             static_cast<std::streamsize>(values.size() * sizeof(float)));
}
