// The operator's kernels, for heads of KEY_DIM x VALUE_DIM. Compiled as C++ or as CUDA.
#include "call.hpp"

namespace msgla::pytorch {
namespace {

using InferenceView = GlaView<KEY_DIM, VALUE_DIM, B>;
using TrainingView = TrainableGlaView<KEY_DIM, VALUE_DIM, B>;

/// The entire call is one micro-batch.
GlaSizes get_sizes(const Call& call) {
  const Capacity capacity = get_capacity(call);
  return {call.head_count, capacity.tokens, capacity.sequences};
}

template <class Void>
auto get_head_rows(const Call& call, Void* data, Index head_dim) {
  return get_rows(call, data, call.head_count * head_dim);
}

/// {q, k, v, g}, as GlaInputs or GlaInputGradients.
template <class Result, class Void>
Result get_input_rows(const Call& call, std::span<Void* const> tensors) {
  return {get_head_rows(call, tensors[0], KEY_DIM), get_head_rows(call, tensors[1], KEY_DIM),
          get_head_rows(call, tensors[2], VALUE_DIM), get_head_rows(call, tensors[3], KEY_DIM)};
}

std::span<float> get_states(const Call& call, float* data) {
  return {data, data + call.sequence_count * InferenceView::get_state_size(get_sizes(call))};
}

TrainingView make_training_view(const Call& call, Training<B>& backend) {
  return {get_sizes(call), call.activations, get_view_workspace(call), backend};
}

class CompiledGla final : public GlaKernels {
 public:
  CompiledGla() {
    key_dim = KEY_DIM;
    value_dim = VALUE_DIM;
  }

  [[nodiscard]] std::size_t get_activation_bytes(const Call& call) const override {
    return TrainingView::get_activation_bytes(get_sizes(call));
  }

  [[nodiscard]] std::size_t get_workspace_bytes(const Call& call) const override {
    return backend_workspace_bytes + (call.activations.empty()
                                          ? InferenceView::get_workspace_bytes(get_sizes(call))
                                          : TrainingView::get_workspace_bytes(get_sizes(call)));
  }

  void forward(const Call& call, std::span<const void* const> inputs, float scale, float* states,
               void* out) const override {
    const auto run_view = [&](auto view) {
      view.scale = scale;
      view.forward(get_input_rows<GlaInputs<T>>(call, inputs), get_states(call, states),
                   get_head_rows(call, out, VALUE_DIM), get_batch(call));
    };
    BackendScope scope(call);
    if (call.activations.empty()) {
      run_view(InferenceView(get_sizes(call), get_view_workspace(call), scope.get_backend()));
    } else {
      run_view(make_training_view(call, scope.get_backend()));
    }
  }

  void backward(const Call& call, std::span<const void* const> inputs, float scale,
                const void* d_out, float* d_states,
                std::span<void* const> d_inputs) const override {
    BackendScope scope(call);
    TrainingView view = make_training_view(call, scope.get_backend());
    view.scale = scale;
    view.backward(get_input_rows<GlaInputs<T>>(call, inputs), get_head_rows(call, d_out, VALUE_DIM),
                  get_states(call, d_states), get_input_rows<GlaInputGradients<T>>(call, d_inputs),
                  get_batch(call));
  }
};

}  // namespace

EXPORT const GlaKernels* get_kernels() {
  static const CompiledGla kernels;
  return &kernels;
}

}  // namespace msgla::pytorch
