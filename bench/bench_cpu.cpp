// Times the CPU backend alone. Arguments: sequence count, sequence length, thread count.
#include <benchmark/benchmark.h>

#include <cstdint>
#include <string>
#include <vector>

#include "workload.hpp"

namespace {

void run_benchmark(benchmark::State& state, const std::string& name) {
  const auto workload = msgla::bench::make_workload(
      {.name = name,
       .lengths = std::vector(state.range(0), static_cast<int>(state.range(1))),
       .threads = static_cast<int>(state.range(2))});
  workload->run();
  while (state.KeepRunning()) workload->run();
  state.SetItemsProcessed(state.iterations() *
                          static_cast<std::int64_t>(workload->get_token_count()));
}

void register_benchmark(const std::string& name, const std::vector<std::int64_t>& sequence_counts,
                        const std::vector<std::int64_t>& lengths) {
  benchmark::RegisterBenchmark(name.c_str(), run_benchmark, name)
      ->ArgsProduct({sequence_counts, lengths, {1, 2}})
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

}  // namespace

int main(int argc, char** argv) {
  for (const char* name : {"operator/16x32", "operator/128x256", "layer/60:1,2,4", "layer/64:1,2,4",
                           "layer/128:1,2,4", "layer/1024:1,2,4", "layer/2048:1,2,4"}) {
    register_benchmark(name, {1}, {1, 7, 100, 2048});
  }
  for (const char* name :
       {"operator/16x32", "layer/60:1,2,4", "layer/128:1,2,4", "layer/1024:1,2,4"})
    register_benchmark(name, {1}, {100'000});
  for (const std::string format : {"", "/bf16", "/int8", "/int4"}) {
    register_benchmark("prefill/1024:1,2,4" + format, {1}, {7, 100, 512});
    register_benchmark("decode/1024:1,2,4" + format, {1, 8}, {4});
  }
  for (const char* name : {"step/16:1,2,4", "step/32:1,2,4", "step/32:1,2,4/int8"}) {
    register_benchmark(name, {1}, {128});
  }
  register_benchmark("stack/32:1,2,4", {1}, {16, 32, 128});
  register_benchmark("train/128:1,2,4", {8}, {1024});
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
}
