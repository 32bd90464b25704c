// Registers the operators' implementations with PyTorch, and exports what library.py calls.
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include <cstdint>
#include <string>

#include "gla_operators.hpp"
#include "layer_operators.hpp"

namespace msgla::pytorch {

// NOLINTBEGIN(bugprone-throwing-static-initialization, misc-use-anonymous-namespace)
TORCH_LIBRARY_IMPL(msgla, CompositeExplicitAutograd, library) {
  for (const std::string suffix : {"", "_packed"}) {
    library.impl(("_layer_advance" + suffix).c_str(), advance_layer);
    library.impl(("_layer_forward" + suffix).c_str(), run_layer_forward);
    library.impl(("_layer_backward" + suffix).c_str(), run_layer_backward);
    library.impl(("_gla_forward" + suffix).c_str(), run_gla_forward);
    library.impl(("_gla_backward" + suffix).c_str(), run_gla_backward);
  }
}

TORCH_LIBRARY_IMPL(msgla, Autograd, library) {
  for (const std::string suffix : {"", "_packed"}) {
    library.impl(("_layer_forward" + suffix).c_str(), record_layer_forward);
    library.impl(("_gla_forward" + suffix).c_str(), record_gla_forward);
    for (const char* name : {"_layer_advance", "_layer_backward", "_gla_backward"}) {
      library.impl((name + suffix).c_str(), torch::autograd::autogradNotImplementedFallback());
    }
  }
}
// NOLINTEND(bugprone-throwing-static-initialization, misc-use-anonymous-namespace)

// `kernels` is the result of a kernel library's `get_kernels`.

EXPORT void register_layer_kernels(const char* name, const LayerKernels* kernels,
                                   const char* device, bool is_bf16) {
  Registry<LayerKernels>::add(name,
                              {kernels, at::Device(device), is_bf16 ? at::kBFloat16 : at::kFloat});
}

EXPORT void register_gla_kernels(const char* name, const GlaKernels* kernels, const char* device,
                                 bool is_bf16) {
  Registry<GlaKernels>::add(name,
                            {kernels, at::Device(device), is_bf16 ? at::kBFloat16 : at::kFloat});
}

EXPORT std::size_t get_activation_bytes(const Kernels* kernels, int token_count, int sequence_count,
                                        int head_count) {
  return kernels->get_activation_bytes({token_count, sequence_count, head_count});
}

EXPORT std::int64_t get_state_bytes(const LayerKernels* kernels) { return kernels->state_bytes; }

EXPORT std::int64_t count_weights(const LayerKernels* kernels) {
  return c10::sum_integers(get_weight_sizes(*kernels));
}

}  // namespace msgla::pytorch
