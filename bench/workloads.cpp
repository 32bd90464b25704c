// The workloads, through the public interface with its defaults. Compiled as C++ or as CUDA.
#include "inference_workloads.hpp"

#ifndef __CUDACC__
#include "composed.hpp"
#endif

namespace msgla::bench {
namespace {

template <int DK, int DV>
class OperatorForward : public BatchWorkload {
 public:
  using BatchWorkload::BatchWorkload;

  void run() override { gla_.forward(in_, states_.span(), out_, get_batch()); }

 private:
  Gla<DK, DV, BenchBackend> gla_{gla_head_count, make_backend()};
  GlaInputs<Scalar> in_ = make_gla_inputs(DK, DV);
  Rows<Scalar> out_ = make_activations("out", DV* gla_head_count);
  BufferOn<BenchBackend, float> states_{
      static_cast<std::size_t>(gla_.state_size() * get_sequence_count())};
};

template <class C, class B = BenchBackend>
class Decode : public Prefill<C, B> {
 public:
  explicit Decode(const WorkloadOptions& options) : Prefill<C, B>(options) { Prefill<C, B>::run(); }

  void run() override { this->sample_and_decode(sample_, next_); }
  [[nodiscard]] std::size_t get_token_count() const override { return next_.size(); }

 private:
  Sampler<C::vocab, B> sample_{{.temperature = 0}, this->get_sequence_count()};
  std::span<Token> next_ = this->template make_tokens<C::vocab>("next", this->get_sequence_count());
};

#ifndef __CUDACC__
template <int Width>
using SmallStack = ModelConfig<Config<Hidden<Width>>, Blocks<2>, Mlp<2 * Width>>;

/// One stream of frames: a `step` for each, or one `forward` for all, as in an audio callback.
template <class C, class B, bool UsesSteps>
class Stream : public BatchWorkload {
 public:
  explicit Stream(const WorkloadOptions& options)
      : BatchWorkload(options), weights_(get_tensor_source(options)) {}

  void run() override {
    if constexpr (UsesSteps) {
      using Frame = std::span<float, C::hidden>;
      for (Index t = 0; t < x_.rows; ++t) {
        stack_.step(state_, Frame(x_[t], C::hidden), Frame(out_[t], C::hidden));
      }
    } else {
      stack_.forward(state_, x_, out_);
    }
  }

 private:
  Weights<C, B> weights_;
  State<C> state_;
  Stack<C, B> stack_{weights_};
  Rows<float> x_ = make_activations("x", C::hidden);
  Rows<float> out_ = make_activations("out", C::hidden);
};

template <class C>
class ComposedForward : public BatchWorkload {
 public:
  explicit ComposedForward(const WorkloadOptions& options)
      : BatchWorkload(options), layer_(get_tensor_source(options)) {}

  void run() override { layer_.forward(x_, out_); }

 private:
  ComposedLayer<C> layer_;
  Rows<float> x_ = make_activations("x", C::hidden);
  Rows<float> out_ = make_activations("out", C::hidden);
};
#endif

}  // namespace

std::unique_ptr<Workload> make_workload(const WorkloadOptions& options) {
  using Small = presets::Paper<128, 1, 2, 4>;
  WorkloadRegistry registry = {
      {"operator/16x32", create<OperatorForward<16, 32>>},
      {"operator/128x256", create<OperatorForward<128, 256>>},
      {"operator/256x512", create<OperatorForward<256, 512>>},
      {"layer/64:1,2,4", create<LayerForward<Config<Hidden<64>>>>},
      {"layer/128:1,2,4", create<LayerForward<Small::LayerConfig>>},
      {"layer/1024:1,2,4", create<LayerForward<presets::MsGla340M::LayerConfig>>},
      {"layer/1024:1,2,4,8", create<LayerForward<presets::MsGla340M_1248::LayerConfig>>},
      {"layer/2048:1,2,4", create<LayerForward<presets::MsGla1B::LayerConfig>>},
      {"prefill/128:1,2,4", create<Prefill<Small>>},
      {"prefill/1024:1,2,4", create<Prefill<presets::MsGla340M>>},
      {"prefill/2048:1,2,4", create<Prefill<presets::MsGla1B>>},
      {"decode/128:1,2,4", create<Decode<Small>>},
      {"decode/1024:1,2,4", create<Decode<presets::MsGla340M>>},
      {"decode/2048:1,2,4", create<Decode<presets::MsGla1B>>},
  };
#ifdef __CUDACC__
  registry.insert({
      {"prefill/1024:1,2,4,8", create<Prefill<presets::MsGla340M_1248>>},
      {"prefill/1024:1,2,4/fp8", create<Prefill<presets::MsGla340M, CudaFp8>>},
      {"decode/1024:1,2,4,8", create<Decode<presets::MsGla340M_1248>>},
  });
#else
  registry.insert({
      {"step/16:1,2,4", create<Stream<SmallStack<16>, Cpu, true>>},
      {"step/32:1,2,4", create<Stream<SmallStack<32>, Cpu, true>>},
      {"step/32:1,2,4/int8", create<Stream<SmallStack<32>, CpuInt8, true>>},
      {"stack/32:1,2,4", create<Stream<SmallStack<32>, Cpu, false>>},
      {"layer/60:1,2,4", create<LayerForward<Config<Hidden<60>>>>},
      {"blocks/128:1,2,4", create<ComposedForward<Small::LayerConfig>>},
      {"blocks/1024:1,2,4", create<ComposedForward<presets::MsGla340M::LayerConfig>>},
      {"prefill/1024:1,2,4/bf16", create<Prefill<presets::MsGla340M, CpuBf16>>},
      {"prefill/1024:1,2,4/bf16_dot", create<Prefill<presets::MsGla340M, CpuBf16Dot>>},
      {"prefill/1024:1,2,4/int8", create<Prefill<presets::MsGla340M, CpuInt8>>},
      {"prefill/1024:1,2,4/int4", create<Prefill<presets::MsGla340M, CpuInt4>>},
      {"decode/1024:1,2,4/bf16", create<Decode<presets::MsGla340M, CpuBf16>>},
      {"decode/1024:1,2,4/int8", create<Decode<presets::MsGla340M, CpuInt8>>},
      {"decode/1024:1,2,4/int4", create<Decode<presets::MsGla340M, CpuInt4>>},
  });
#endif
  registry.merge(make_training_registry());
  registry.insert(get_extra_workloads().begin(), get_extra_workloads().end());
  if (!registry.contains(options.name)) throw Error("unknown workload " + options.name);
  return registry.at(options.name)(options);
}

}  // namespace msgla::bench
