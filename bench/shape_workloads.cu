// The workloads of one shape of `./run compare --shapes`. CMake compiles this file once for each.
#include "inference_workloads.hpp"
#include "training_workloads.hpp"

namespace msgla::bench {
namespace {

using Shape = Config<MSGLA_BENCH_OPTIONS>;
using Model = ModelConfig<Shape, Blocks<24>, Vocab<32000>>;

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): only an allocation can fail
[[maybe_unused]] const bool is_registered = []() noexcept {
  get_extra_workloads().insert({
      {"layer/" MSGLA_BENCH_SHAPE, create<LayerForward<Shape>>},
      {"layer+backward/" MSGLA_BENCH_SHAPE, create<LayerBackward<Shape>>},
      {"prefill/" MSGLA_BENCH_SHAPE, create<Prefill<Model>>},
      {"train/" MSGLA_BENCH_SHAPE, create<TrainingStep<Model>>},
  });
  return true;
}();

}  // namespace
}  // namespace msgla::bench
