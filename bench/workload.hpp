// A call to time, with the data that it needs.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "msgla/core/tensor.hpp"

namespace msgla::bench {

struct WorkloadOptions {
  /// A kind and a shape, such as "layer/1024:1,2,4", and on the CPU optionally a weight format,
  /// such as "/int8". The *workloads.cpp files list them.
  std::string name;
  /// Tokens of each sequence. For "decode", the prompt lengths.
  std::vector<int> lengths;
  int threads = 1;
  void* cuda_stream = nullptr;
  /// Pads the sequences on the right to the longest, under a mask.
  bool is_masked = false;
  /// Random weights with gates as strong as trained ones, if empty.
  std::function<void(const TensorInfo&, std::span<float>)> weights{};
};

class Workload {
 public:
  Workload() = default;
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  virtual ~Workload() = default;

  /// Advances the states. On CUDA it only enqueues work, so that a graph can capture it.
  virtual void run() = 0;

  /// Tokens that one `run` processes.
  [[nodiscard]] virtual std::size_t get_token_count() const = 0;

  /// Copy to and from a named array. `source` and `destination` are host or device memory.
  virtual void write(const std::string& name, std::span<const std::byte> source) = 0;
  virtual void read(const std::string& name, std::span<std::byte> destination) const = 0;
};

std::unique_ptr<Workload> make_workload(const WorkloadOptions& options);

}  // namespace msgla::bench
