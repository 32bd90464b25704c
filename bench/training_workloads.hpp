// The training workloads of a layer and of a model, for any config.
#pragma once

#include "batch_workload.hpp"
#include "msgla/train.hpp"

namespace msgla::bench {

/// "out" is the gradient of x.
template <class C>
class LayerBackward : public BatchWorkload {
 public:
  explicit LayerBackward(const WorkloadOptions& options)
      : BatchWorkload(options), parameters_(get_tensor_source(options)) {}

  void run() override {
    layer_.forward(x_, y_, get_batch());
    layer_.backward(x_, dy_, dx_);
  }

 private:
  Parameters<C, BenchBackend> parameters_;
  TrainableLayer<C, BenchBackend> layer_{
      parameters_, {get_sequence_count(), static_cast<int>(get_token_count())}, make_backend()};
  Rows<Scalar> x_ = make_activations("x", C::hidden);
  Rows<Scalar> y_ = make_activations("y", C::hidden);
  Rows<Scalar> dy_ = make_activations("dy", C::hidden);
  Rows<Scalar> dx_ = make_activations("out", C::hidden);
};

/// A training step with its optimizer update. It synchronizes, so no graph can capture it.
template <class C, class B = BenchBackend>
class TrainingStep : public BatchWorkload {
 public:
  explicit TrainingStep(const WorkloadOptions& options)
      : BatchWorkload(options),
        parameters_(get_tensor_source(options)),
        trainer_(parameters_, {get_sequence_count(), options.lengths.front()}, {},
                 make_backend<B>()),
        batch_(get_token_count() + get_sequence_count()) {
    Engine engine;
    for (Token& token : batch_) token = sample_token<C::vocab>(engine, 0);
  }

  void run() override {
    if (trainer_.step(batch_).skipped) throw Error("the gradients are not finite");
  }

 private:
  Parameters<C, B> parameters_;
  Trainer<C, B> trainer_;
  std::vector<Token> batch_;
};

}  // namespace msgla::bench
