// The layer's private operators. layer_operator.py has their schemas, and describes their results.
#pragma once

#include <ATen/ops/zeros_like.h>
#include <c10/util/accumulate.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "registry.hpp"

namespace msgla::pytorch {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

inline bool are_all_bf16(at::TensorList tensors) {
  return std::ranges::all_of(
      tensors, [](const Tensor& tensor) { return tensor.scalar_type() == at::kBFloat16; });
}

inline std::vector<std::int64_t> get_weight_sizes(const LayerKernels& kernels) {
  std::vector<std::int64_t> sizes;
  sizes.reserve(kernels.weights.size());
  for (const auto& weight : kernels.weights) sizes.push_back(c10::multiply_integers(weight.shape));
  return sizes;
}

class LayerInvocation : public Invocation {
 public:
  const LayerKernels* kernels;
  const void* x_data;

  LayerInvocation(const Library<LayerKernels>& library, const Tensor& x,
                  const OptionalTensor& state, const OptionalTensor& mask, bool grid,
                  const OptionalTensor& offsets)
      : Invocation(*library.kernels, x, offsets),
        kernels(library.kernels),
        device_(library.device) {
    library.check("hidden_states", x, {x.size(0), x.size(1), kernels->hidden_size});
    x_data = add_input(x);
    call.pads_on_grid = grid;
    if (mask) {
      check_tensor("attention_mask", *mask, {x.size(0), x.size(1)}, at::kBool, device_);
      call.mask = static_cast<const std::uint8_t*>(add_input(*mask));
    }
    if (state) {
      check_tensor("the cached state", *state, {call.sequence_count, kernels->state_bytes},
                   at::kByte, device_);
    }
  }

  /// Converts `weights` to float32, unless the kernels accept them as they are. Every call reads
  /// them again, since no version counter sees a write through `.data`.
  WeightPointers<const void> add_weights(at::TensorList weights) {
    TORCH_CHECK_VALUE(weights.size() == kernels->weights.size(), "weights must have ",
                      kernels->weights.size(), " tensors, got ", weights.size());
    const bool are_bf16 = are_all_bf16(weights) && kernels->accepts_bf16_weights(call);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const auto& [name, shape] = kernels->weights[i];
      const at::ScalarType dtype = weights[i].scalar_type();
      TORCH_CHECK_TYPE(dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf, name,
                       " is ", get_dtype_name(dtype), ", but must be float32, bfloat16 or float16");
      check_tensor(name, weights[i], shape, dtype, device_);
      const bool needs_conversion = !are_bf16 && dtype != at::kFloat;
      weights_.push_back(add_input(needs_conversion ? weights[i].to(at::kFloat) : weights[i]));
    }
    return {weights_, are_bf16};
  }

 private:
  at::Device device_;
  std::vector<const void*> weights_;
};

inline std::byte* get_bytes(const OptionalTensor& tensor) {
  return tensor ? static_cast<std::byte*>(tensor->data_ptr()) : nullptr;
}

inline Tensor advance_layer(const Tensor& x, at::TensorList weights, std::string_view library,
                            const Tensor& state, const OptionalTensor& mask, bool grid,
                            const OptionalTensor& offsets) {
  LayerInvocation layer(Registry<LayerKernels>::get(library), x, state, mask, grid, offsets);
  TORCH_CHECK_VALUE(is_dense(state),
                    "the cached state changes in place, so it must be contiguous and aligned");
  const auto pointers = layer.add_weights(weights);
  Tensor y = at::empty(x.sizes(), x.options());
  layer.run([&] {
    layer.kernels->advance(layer.call, layer.x_data, pointers, get_bytes(state), y.data_ptr());
  });
  if (!state.is_inference()) torch::autograd::impl::bump_version(state);
  return y;
}

inline std::tuple<Tensor, Tensor, Tensor> run_layer_forward(const Tensor& x, at::TensorList weights,
                                                            std::string_view library,
                                                            std::int64_t activation_bytes,
                                                            const OptionalTensor& state,
                                                            const OptionalTensor& mask, bool grid,
                                                            const OptionalTensor& offsets) {
  LayerInvocation layer(Registry<LayerKernels>::get(library), x, state, mask, grid, offsets);
  OptionalTensor final_state;
  if (state) {
    const bool is_in_backward_pass = torch::autograd::get_current_graph_task_id() != -1;
    TORCH_CHECK(!is_in_backward_pass,
                "activation checkpointing cannot recompute a call with use_cache=True: the first "
                "call has already advanced the cache");
    final_state = state->clone(at::MemoryFormat::Contiguous);
  }
  const Tensor activations = allocate_bytes(activation_bytes, x.device());
  layer.set_activations(activations);
  const auto pointers = layer.add_weights(weights);
  const Tensor y = at::empty(x.sizes(), x.options());
  layer.run([&] {
    layer.kernels->forward(layer.call, layer.x_data, pointers, get_bytes(final_state),
                           y.data_ptr());
  });
  return {y, final_state ? *final_state : allocate_bytes(0, x.device()), activations};
}

inline std::tuple<Tensor, Tensor> run_layer_backward(const Tensor& x, const Tensor& activations,
                                                     const Tensor& dy, bool has_bf16_gradients,
                                                     std::string_view library_name,
                                                     const OptionalTensor& state,
                                                     const OptionalTensor& mask, bool grid,
                                                     const OptionalTensor& offsets) {
  const auto& library = Registry<LayerKernels>::get(library_name);
  LayerInvocation layer(library, x, state, mask, grid, offsets);
  library.check("the output's gradient", dy, x.sizes());
  layer.set_activations(activations);
  const void* dy_data = layer.add_input(dy);
  const auto* states = static_cast<const std::byte*>(state ? layer.add_input(*state) : nullptr);
  TORCH_CHECK_TYPE(!has_bf16_gradients || layer.kernels->accepts_bf16_weights(layer.call),
                   "has_bf16_gradients is True, but x is ", get_dtype_name(library.dtype));
  const std::vector<std::int64_t> sizes = get_weight_sizes(*layer.kernels);
  const Tensor dx = at::empty(x.sizes(), x.options());
  const Tensor gradients =
      at::empty({c10::sum_integers(sizes)},
                x.options().dtype(has_bf16_gradients ? at::kBFloat16 : at::kFloat));
  std::vector<void*> pointers;
  pointers.reserve(sizes.size());
  std::byte* next = get_bytes(gradients);
  for (const std::int64_t size : sizes) {
    pointers.push_back(std::exchange(next, next + size * gradients.element_size()));
  }
  if (layer.call.token_count == 0) gradients.zero_();
  layer.run([&] {
    layer.kernels->backward(layer.call, layer.x_data, const_cast<std::byte*>(states), dy_data,
                            dx.data_ptr(), {pointers, has_bf16_gradients});
  });
  return {dx, gradients};
}

struct LayerFunction : torch::autograd::Function<LayerFunction> {
  /// The arguments that have no gradient.
  struct Options {
    std::string_view library;
    c10::SymInt activation_bytes;
    OptionalTensor state;
    OptionalTensor mask;
    bool grid;
    OptionalTensor offsets;
  };

  static variable_list forward(AutogradContext* context, const Tensor& x, at::TensorList weights,
                               const Options& options) {
    const auto& [library, activation_bytes, state, mask, grid, offsets] = options;
    const at::AutoDispatchBelowADInplaceOrView guard;
    const auto results = call_operator(
        "_layer_forward", {x, weights, library, activation_bytes, state, mask, grid}, offsets);
    const Tensor& activations = results[2].toTensor();
    context->set_materialize_grads(false);
    context->save_for_backward({x, activations, state.value_or(Tensor()), mask.value_or(Tensor()),
                                offsets.value_or(Tensor())});
    context->saved_data["library"] = library;
    context->saved_data["grid"] = grid;
    context->saved_data["has_bf16_gradients"] = are_all_bf16(x) && are_all_bf16(weights);
    return {results[0].toTensor(), results[1].toTensor(), activations};
  }

  /// Autograd casts each gradient to the dtype of its weight.
  static variable_list backward(AutogradContext* context, const variable_list& d_results) {
    const variable_list saved = context->get_saved_variables();
    const Tensor& x = saved[0];
    auto& data = context->saved_data;
    const auto results =
        call_operator("_layer_backward",
                      {x, saved[1], d_results[0].defined() ? d_results[0] : at::zeros_like(x),
                       data["has_bf16_gradients"], data["library"], to_optional(saved[2]),
                       to_optional(saved[3]), data["grid"]},
                      to_optional(saved[4]));
    const LayerKernels& kernels =
        *Registry<LayerKernels>::get(data["library"].toStringView()).kernels;
    const auto slices = results[1].toTensor().split_with_sizes(get_weight_sizes(kernels));
    variable_list gradients{results[0].toTensor()};
    for (std::size_t i = 0; i < slices.size(); ++i) {
      gradients.push_back(slices[i].view(kernels.weights[i].shape));
    }
    gradients.emplace_back();  // of the options
    return gradients;
  }
};

inline std::tuple<Tensor, Tensor, Tensor> record_layer_forward(
    const Tensor& x, at::TensorList weights, std::string_view library, c10::SymInt activation_bytes,
    const OptionalTensor& state, const OptionalTensor& mask, bool grid,
    const OptionalTensor& offsets) {
  const variable_list results = LayerFunction::apply(
      x, weights,
      LayerFunction::Options{library, std::move(activation_bytes), state, mask, grid, offsets});
  return {results[0], results[1], results[2]};
}

}  // namespace msgla::pytorch
