// The loaded kernel libraries by name, and the operators of the dispatcher.
#pragma once

#include <torch/library.h>

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "invocation.hpp"

namespace msgla::pytorch {

template <class KernelsType>
struct Library {
  const KernelsType* kernels;
  at::Device device;
  at::ScalarType dtype;

  /// Checks a tensor that the kernels read as their Scalar.
  void check(std::string_view name, const Tensor& tensor, at::IntArrayRef shape) const {
    check_tensor(name, tensor, shape, dtype, device);
  }
};

template <class KernelsType>
class Registry {
 public:
  static void add(const std::string& name, const Library<KernelsType>& library) {
    const std::scoped_lock lock(mutex);
    libraries.emplace(name, library);
  }

  static const Library<KernelsType>& get(std::string_view name) {
    const std::scoped_lock lock(mutex);
    const auto entry = libraries.find(name);
    TORCH_CHECK(entry != libraries.end(), "msgla: the library ", name, " is not loaded");
    return entry->second;
  }

 private:
  static inline std::mutex mutex;
  static inline std::map<std::string, Library<KernelsType>, std::less<>> libraries;
};

/// Calls the operator `name` through the dispatcher, so that torch.compile traces it. As in
/// operators.py, a call with `offsets` goes to `name`_packed.
inline torch::jit::Stack call_operator(const std::string& name, torch::jit::Stack arguments,
                                       const OptionalTensor& offsets) {
  arguments.emplace_back(offsets);
  const std::string qualified_name = "msgla::" + name + (offsets ? "_packed" : "");
  c10::Dispatcher::singleton().findSchemaOrThrow(qualified_name.c_str(), "").callBoxed(arguments);
  return arguments;
}

/// The inverse of saving `tensor.value_or(Tensor())` for a backward pass.
inline OptionalTensor to_optional(const Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}

}  // namespace msgla::pytorch
