// The base class of the workloads: their backend, their batch and their random data.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <numeric>
#include <random>
#include <string>

#include "workload.hpp"

#ifdef __CUDACC__
#include "msgla/cuda.cuh"
#else
#include "msgla/msgla.hpp"
#include "msgla/threads.hpp"
#endif

namespace msgla::bench {

#ifdef __CUDACC__
using BenchBackend = Cuda;

struct BackendFactory {
  explicit BackendFactory(const WorkloadOptions& options)
      : stream(static_cast<cudaStream_t>(options.cuda_stream)) {}
  template <class B>
  [[nodiscard]] B make_backend() const {
    return B{stream};
  }
  cudaStream_t stream;
};
#else
using BenchBackend = Cpu;

struct BackendFactory {
  explicit BackendFactory(const WorkloadOptions& options) : pool(options.threads) {}
  template <class B>
  [[nodiscard]] B make_backend() {
    return B{pool};
  }
  ThreadPool pool;
};
#endif

using Scalar = BenchBackend::Scalar;

inline constexpr Index gla_head_count = 4;  // of the operator

/// Knuth's MMIX generator. It fills a billion weights several times as fast as std::mt19937.
using Engine =
    std::linear_congruential_engine<std::uint64_t, 6364136223846793005U, 1442695040888963407U, 0>;

/// Uniform in [-1, 1).
inline float sample_uniform(Engine& engine, std::size_t /*index*/) {
  return static_cast<float>(engine() >> 40U) * 0x1p-23F - 1;
}

/// As in trained models, one channel in eight has a mean log-gate of -3; the others have -0.04.
inline float sample_log_gate(Engine& engine, std::size_t index) {
  return (index % 8 == 0 ? -3.0F : -0.04F) * (1 + sample_uniform(engine, index));
}

template <int VocabSize>
Token sample_token(Engine& engine, std::size_t /*index*/) {
  return static_cast<Token>((engine() >> 32U) % VocabSize);
}

inline void fill_random_weights(const TensorInfo& tensor, std::span<float> values) {
  Engine engine(std::hash<std::string>{}(tensor.name));
  const float bound = 1 / std::sqrt(static_cast<float>(tensor.shape.back()));
  for (std::size_t i = 0; i < values.size(); ++i) {
    switch (tensor.role) {
      case TensorRole::weight:
        values[i] = bound * sample_uniform(engine, i);
        break;
      case TensorRole::bias:
        values[i] = 16 * sample_log_gate(engine, i);
        break;
      case TensorRole::norm:
        values[i] = 1;
        break;
    }
  }
}

inline auto get_tensor_source(const WorkloadOptions& options) {
  return options.weights ? options.weights : fill_random_weights;
}

/// Packed or masked sequences, and named arrays in the backend's memory.
class BatchWorkload : public Workload {
 public:
  explicit BatchWorkload(const WorkloadOptions& options)
      : backend_factory_(options), offsets_(options.lengths.size() + 1) {
    std::vector<int> lengths = options.lengths;
    if (options.is_masked) {
      std::ranges::fill(lengths, std::ranges::max(lengths));
      std::vector<std::uint8_t> mask;
      for (const int length : options.lengths) {
        for (int t = 0; t < lengths[0]; ++t) mask.push_back(t < length ? 1 : 0);
      }
      mask_ = BufferOn<BenchBackend, std::uint8_t>(std::span<const std::uint8_t>(mask));
    }
    std::partial_sum(lengths.begin(), lengths.end(), offsets_.begin() + 1);
  }

  [[nodiscard]] std::size_t get_token_count() const override { return offsets_.back(); }

  void write(const std::string& name, std::span<const std::byte> source) override {
    check_array(name, source.size());
    BenchBackend::Memory::copy(arrays_.at(name).data(), source.data(), source.size());
  }

  void read(const std::string& name, std::span<std::byte> destination) const override {
    check_array(name, destination.size());
    BenchBackend::Memory::copy(destination.data(), arrays_.at(name).data(), destination.size());
  }

 protected:
  template <class B = BenchBackend>
  [[nodiscard]] B make_backend() {
    return backend_factory_.make_backend<B>();
  }

  [[nodiscard]] int get_sequence_count() const { return static_cast<int>(offsets_.size()) - 1; }
  [[nodiscard]] Batch get_batch() const { return {.offsets = offsets_, .mask = mask_.span()}; }

  /// Registers a [row_count, column_count] array whose element i is sample(engine, i).
  template <class T, class Sample = decltype(&sample_uniform)>
  Rows<T> make_array(const std::string& name, Index row_count, Index column_count,
                     Sample sample = sample_uniform) {
    std::vector<T> values(row_count * column_count);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<T>(sample(engine_, i));
    auto& bytes = arrays_[name] =
        BufferOn<BenchBackend, std::byte>(std::as_bytes(std::span(values)));
    return {reinterpret_cast<T*>(bytes.data()), row_count, column_count};
  }

  /// An array with one row per token.
  template <class Sample = decltype(&sample_uniform)>
  Rows<Scalar> make_activations(const std::string& name, Index column_count,
                                Sample sample = sample_uniform) {
    return make_array<Scalar>(name, offsets_.back(), column_count, sample);
  }

  GlaInputs<Scalar> make_gla_inputs(Index key_dim, Index value_dim) {
    return {make_activations("q", gla_head_count * key_dim),
            make_activations("k", gla_head_count * key_dim),
            make_activations("v", gla_head_count * value_dim),
            make_activations("log_gate", gla_head_count * key_dim, sample_log_gate)};
  }

  template <int VocabSize>
  std::span<Token> make_tokens(const std::string& name, std::size_t token_count) {
    return {
        make_array<Token>(name, 1, static_cast<Index>(token_count), sample_token<VocabSize>).data,
        token_count};
  }

 private:
  void check_array(const std::string& name, std::size_t byte_count) const {
    if (!arrays_.contains(name) || arrays_.at(name).size() != byte_count) {
      throw Error("the workload has no array " + name + " of " + std::to_string(byte_count) +
                  " bytes");
    }
  }

  Engine engine_;
  BackendFactory backend_factory_;
  std::vector<int> offsets_;
  BufferOn<BenchBackend, std::uint8_t> mask_;
  std::map<std::string, BufferOn<BenchBackend, std::byte>> arrays_;
};

template <class W>
std::unique_ptr<Workload> create(const WorkloadOptions& options) {
  return std::make_unique<W>(options);
}

using WorkloadRegistry =
    std::map<std::string, std::unique_ptr<Workload> (*)(const WorkloadOptions&)>;

WorkloadRegistry make_training_registry();

/// Optional object files add to it during static initialization.
inline WorkloadRegistry& get_extra_workloads() {
  static WorkloadRegistry registry;
  return registry;
}

}  // namespace msgla::bench
