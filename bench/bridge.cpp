// The workloads behind a C interface, for compare.py.
#include <cstddef>
#include <exception>
#include <span>
#include <string>

#include "workload.hpp"

namespace {

using msgla::bench::Workload;

/// Null on success; otherwise a message that is valid until the next call.
template <class Action>
const char* catch_error(Action action) {
  static std::string message;
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace

extern "C" {

const char* get_version() { return MSGLA_BENCH_VERSION; }

const char* get_compiler() { return MSGLA_BENCH_COMPILER; }

using FillTensor = void (*)(const char* name, float* values, std::size_t count);

const char* workload_open(Workload** workload, const char* name, const int* lengths,
                          int sequence_count, int threads, void* cuda_stream, int is_masked,
                          FillTensor fill) {
  const auto weights = [&](const msgla::TensorInfo& tensor, std::span<float> values) {
    fill(tensor.name.c_str(), values.data(), values.size());
  };
  return catch_error([&] {
    msgla::bench::WorkloadOptions options{
        name, {lengths, lengths + sequence_count}, threads, cuda_stream, is_masked != 0};
    if (fill != nullptr) options.weights = weights;
    *workload = msgla::bench::make_workload(options).release();
  });
}

const char* workload_close(Workload* workload) {
  return catch_error([&] { delete workload; });
}

const char* workload_run(Workload* workload) {
  return catch_error([&] { workload->run(); });
}

const char* workload_write(Workload* workload, const char* name, const std::byte* source,
                           std::size_t byte_count) {
  return catch_error([&] { workload->write(name, {source, byte_count}); });
}

const char* workload_read(const Workload* workload, const char* name, std::byte* destination,
                          std::size_t byte_count) {
  return catch_error([&] { workload->read(name, {destination, byte_count}); });
}
}
