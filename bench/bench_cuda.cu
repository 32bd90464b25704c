// Times the CUDA backend alone, replayed from a graph. Arguments: sequence count, sequence length.
#include <benchmark/benchmark.h>

#include <cstdint>
#include <vector>

#include "msgla/backend/cuda/runtime/graph.cuh"
#include "workload.hpp"

namespace {

void run_benchmark(benchmark::State& state, const char* name) try {
  constexpr int calls_per_graph = 8;  // covers every window offset, and amortizes the launch
  const auto workload = msgla::bench::make_workload(
      {.name = name,
       .lengths = std::vector(state.range(0), static_cast<int>(state.range(1))),
       .cuda_stream = cudaStreamPerThread});
  const msgla::Graph graph(cudaStreamPerThread, [&] {
    for (int i = 0; i < calls_per_graph; ++i) workload->run();
  });
  const auto replay = [&] {
    graph.launch(cudaStreamPerThread);
    const cudaError_t status = cudaStreamSynchronize(cudaStreamPerThread);
    if (status != cudaSuccess) throw msgla::Error(cudaGetErrorString(status));
  };
  replay();
  while (state.KeepRunningBatch(calls_per_graph)) replay();
  state.SetItemsProcessed(state.iterations() *
                          static_cast<std::int64_t>(workload->get_token_count()));
} catch (const msgla::Error& error) {
  state.SkipWithError(error.what());
}

void register_benchmark(const char* name, const std::vector<std::vector<std::int64_t>>& shapes) {
  auto* family = benchmark::RegisterBenchmark(name, run_benchmark, name);
  for (const auto& shape : shapes) family->Args(shape);
  family->UseRealTime()->Unit(benchmark::kMicrosecond);
}

/// With these, the JSON of --benchmark_out is a result file for report.py.
void add_context() {
  cudaDeviceProp properties{};
  if (cudaGetDeviceProperties(&properties, 0) != cudaSuccess) return;  // each benchmark reports it
  benchmark::AddCustomContext("machine", properties.name);
  benchmark::AddCustomContext("compiler", MSGLA_BENCH_COMPILER);
  benchmark::AddCustomContext("versions", "msgla " MSGLA_BENCH_VERSION);
  benchmark::AddCustomContext("command", "./run bench --backend cuda");
  benchmark::AddCustomContext("method", "Mean time of bf16 calls, replayed from a CUDA graph.");
}

}  // namespace

int main(int argc, char** argv) {
  for (const char* name : {"operator/128x256", "layer/1024:1,2,4", "operator+backward/128x256",
                           "layer+backward/1024:1,2,4"}) {
    register_benchmark(name, {{8, 2048}, {32, 2048}, {1, 2048}, {1, 32768}, {3, 777}, {64, 128}});
  }
  for (const char* name : {"operator/256x512", "layer/128:1,2,4", "layer/2048:1,2,4"}) {
    register_benchmark(name, {{8, 2048}});
  }
  for (const char* name : {"prefill/1024:1,2,4", "prefill/1024:1,2,4/fp8"}) {
    register_benchmark(name, {{8, 2048}, {1, 2048}});
  }
  register_benchmark("decode/1024:1,2,4", {{1, 4}, {32, 4}, {256, 4}});
  add_context();
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
}
