// The workloads with a backward pass. Compiled as C++ or as CUDA.
#include "training_workloads.hpp"

namespace msgla::bench {
namespace {

/// "out" is the gradient of the log-gates, which depends on all the others.
template <int DK, int DV>
class OperatorBackward : public BatchWorkload {
 public:
  using BatchWorkload::BatchWorkload;

  void run() override {
    gla_.forward(in_, states_.span(), y_, get_batch());
    gla_.backward(in_, dy_, d_states_.span(), d_in_);
  }

 private:
  TrainableGla<DK, DV, BenchBackend> gla_{
      gla_head_count, {get_sequence_count(), static_cast<int>(get_token_count())}, make_backend()};
  GlaInputs<Scalar> in_ = make_gla_inputs(DK, DV);
  GlaInputGradients<Scalar> d_in_{
      make_activations("dq", in_.q.cols), make_activations("dk", in_.k.cols),
      make_activations("dv", in_.v.cols), make_activations("out", in_.q.cols)};
  Rows<Scalar> y_ = make_activations("y", in_.v.cols);
  Rows<Scalar> dy_ = make_activations("dy", in_.v.cols);
  BufferOn<BenchBackend, float> states_{
      static_cast<std::size_t>(gla_.state_size() * get_sequence_count())};
  BufferOn<BenchBackend, float> d_states_{states_.size()};
};

}  // namespace

WorkloadRegistry make_training_registry() {
  using ByteModel = ModelConfig<Config<Hidden<128>>, Blocks<4>, Mlp<384>, Vocab<256>>;
  return {
      {"operator+backward/128x256", create<OperatorBackward<128, 256>>},
      {"operator+backward/256x512", create<OperatorBackward<256, 512>>},
      {"layer+backward/1024:1,2,4", create<LayerBackward<presets::MsGla340M::LayerConfig>>},
      {"train/128:1,2,4", create<TrainingStep<ByteModel>>},
      {"train/1024:1,2,4", create<TrainingStep<presets::MsGla340M>>},
#ifdef __CUDACC__
      {"train/1024:1,2,4/fp8", create<TrainingStep<presets::MsGla340M, CudaFp8>>},
#endif
  };
}

}  // namespace msgla::bench
