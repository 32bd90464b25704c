// The forward workloads of a layer and of a model, for any config.
#pragma once

#include "batch_workload.hpp"

namespace msgla::bench {

template <class C>
class LayerForward : public BatchWorkload {
 public:
  explicit LayerForward(const WorkloadOptions& options)
      : BatchWorkload(options), weights_(get_tensor_source(options)) {}

  void run() override { layer_.forward(states_, x_, out_, get_batch()); }

 private:
  Weights<C, BenchBackend> weights_;
  Layer<C, BenchBackend> layer_{weights_, make_backend()};
  States<C, BenchBackend> states_{get_sequence_count()};
  Rows<Scalar> x_ = make_activations("x", C::hidden);
  Rows<Scalar> out_ = make_activations("out", C::hidden);
};

template <class C, class B = BenchBackend>
class Prefill : public BatchWorkload {
 public:
  explicit Prefill(const WorkloadOptions& options)
      : BatchWorkload(options), weights_(get_tensor_source(options)) {}

  void run() override { model_.prefill(states_, prompt_, logits_, get_batch()); }

 protected:
  /// Samples from the last logits, and decodes the sampled tokens.
  void sample_and_decode(Sampler<C::vocab, B>& sample, std::span<Token> next) {
    sample(model_.backend(), logits_, next);
    model_.decode(states_, next, logits_);
  }

 private:
  Weights<C, B> weights_;
  LanguageModel<C, B> model_{weights_, make_backend<B>()};
  States<C, BenchBackend> states_{get_sequence_count()};
  std::span<Token> prompt_ = make_tokens<C::vocab>("tokens", BatchWorkload::get_token_count());
  Rows<float> logits_ = make_array<float>("out", get_sequence_count(), C::vocab);
};

}  // namespace msgla::bench
