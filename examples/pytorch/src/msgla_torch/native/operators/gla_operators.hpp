// The private operators of gla. gla_operator.py has their schemas, and describes their results.
#pragma once

#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "registry.hpp"

namespace msgla::pytorch {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

class GlaInvocation : public Invocation {
 public:
  const GlaKernels* kernels;
  std::vector<const void*> inputs;
  Tensor state;  // a copy, for the kernels to update in place

  /// `tensors` are q, k, v and g. Without an `initial_state`, it is zero.
  GlaInvocation(const Library<GlaKernels>& library, at::TensorList tensors,
                const OptionalTensor& initial_state, const OptionalTensor& offsets)
      : Invocation(*library.kernels, tensors.at(0), offsets), kernels(library.kernels) {
    const Tensor& q = tensors[0];
    call.head_count = static_cast<int>(q.size(2));
    for (const std::string_view name : {"q", "k", "v", "g"}) {
      const Tensor& tensor = tensors.at(inputs.size());
      const std::int64_t dim = name == "v" ? kernels->value_dim : kernels->key_dim;
      library.check(name, tensor, {q.size(0), q.size(1), call.head_count, dim});
      inputs.push_back(add_input(tensor));
    }
    const std::int64_t shape[]{call.sequence_count, call.head_count, kernels->key_dim,
                               kernels->value_dim};
    if (initial_state) {
      check_tensor("initial_state", *initial_state, shape, at::kFloat, library.device);
    }
    state = initial_state ? initial_state->clone(at::MemoryFormat::Contiguous)
                          : at::zeros(shape, q.options().dtype(at::kFloat));
  }
};

inline std::tuple<Tensor, Tensor, Tensor> run_gla_forward(at::TensorList inputs, double scale,
                                                          std::string_view library,
                                                          std::int64_t activation_bytes,
                                                          const OptionalTensor& state,
                                                          const OptionalTensor& offsets) {
  GlaInvocation gla(Registry<GlaKernels>::get(library), inputs, state, offsets);
  const Tensor& v = inputs[2];
  const Tensor activations = allocate_bytes(activation_bytes, v.device());
  if (activations.numel() > 0) gla.set_activations(activations);
  const Tensor o = at::empty(v.sizes(), v.options());
  gla.run([&] {
    gla.kernels->forward(gla.call, gla.inputs, static_cast<float>(scale),
                         gla.state.data_ptr<float>(), o.data_ptr());
  });
  return {o, gla.state, activations};
}

inline std::vector<Tensor> run_gla_backward(at::TensorList inputs, double scale,
                                            std::string_view library_name,
                                            const Tensor& activations, const Tensor& d_o,
                                            const OptionalTensor& d_state,
                                            const OptionalTensor& offsets) {
  const auto& library = Registry<GlaKernels>::get(library_name);
  GlaInvocation gla(library, inputs, d_state, offsets);
  library.check("the gradient of o", d_o, inputs[2].sizes());
  gla.set_activations(activations);
  const void* d_o_data = gla.add_input(d_o);
  std::vector<Tensor> gradients;
  std::vector<void*> pointers;
  for (const Tensor& input : inputs) {
    pointers.push_back(
        gradients.emplace_back(at::empty(input.sizes(), input.options())).data_ptr());
  }
  gla.run([&] {
    gla.kernels->backward(gla.call, gla.inputs, static_cast<float>(scale), d_o_data,
                          gla.state.data_ptr<float>(), pointers);
  });
  gradients.push_back(gla.state);
  return gradients;
}

struct GlaFunction : torch::autograd::Function<GlaFunction> {
  /// The arguments that have no gradient.
  struct Options {
    double scale;
    std::string_view library;
    c10::SymInt activation_bytes;
    OptionalTensor offsets;
  };

  static variable_list forward(AutogradContext* context, at::TensorList inputs,
                               const OptionalTensor& state, const Options& options) {
    const auto& [scale, library, activation_bytes, offsets] = options;
    const at::AutoDispatchBelowADInplaceOrView guard;
    const auto results =
        call_operator("_gla_forward", {inputs, scale, library, activation_bytes, state}, offsets);
    const Tensor& activations = results[2].toTensor();
    context->set_materialize_grads(false);
    context->save_for_backward(
        {inputs[0], inputs[1], inputs[2], inputs[3], activations, offsets.value_or(Tensor())});
    context->saved_data["scale"] = scale;
    context->saved_data["library"] = library;
    context->saved_data["has_state"] = state.has_value();
    return {results[0].toTensor(), results[1].toTensor(), activations};
  }

  static variable_list backward(AutogradContext* context, const variable_list& d_results) {
    const variable_list saved = context->get_saved_variables();
    auto& data = context->saved_data;
    const auto results =
        call_operator("_gla_backward",
                      {at::TensorList(saved).slice(0, 4), data["scale"], data["library"], saved[4],
                       d_results[0].defined() ? d_results[0] : at::zeros_like(saved[2]),
                       to_optional(d_results[1])},
                      to_optional(saved[5]));
    variable_list gradients = results[0].toTensorVector();
    if (!data["has_state"].toBool()) gradients.back().reset();
    gradients.emplace_back();  // of the options
    return gradients;
  }
};

inline std::tuple<Tensor, Tensor, Tensor> record_gla_forward(at::TensorList inputs, double scale,
                                                             std::string_view library,
                                                             c10::SymInt activation_bytes,
                                                             const OptionalTensor& state,
                                                             const OptionalTensor& offsets) {
  const variable_list results = GlaFunction::apply(
      inputs, state, GlaFunction::Options{scale, library, std::move(activation_bytes), offsets});
  return {results[0], results[1], results[2]};
}

}  // namespace msgla::pytorch
