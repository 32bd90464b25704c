// Checks an operator's tensors, and calls its kernels on PyTorch's memory, stream and threads.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "host_buffers.hpp"
#include "kernels.hpp"

namespace msgla::pytorch {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

inline constexpr std::uintptr_t tensor_alignment = 16;

inline std::string get_dtype_name(at::ScalarType dtype) {
  return c10::str("torch.", c10::getDtypeNames(dtype).first);
}

inline void check_tensor(std::string_view name, const Tensor& tensor, at::IntArrayRef shape,
                         at::ScalarType dtype, at::Device device) {
  TORCH_CHECK_VALUE(tensor.sizes() == shape, name, " has shape ", tensor.sizes(),
                    ", but must have ", shape);
  TORCH_CHECK_TYPE(tensor.scalar_type() == dtype, name, " is ",
                   get_dtype_name(tensor.scalar_type()), ", but must be ", get_dtype_name(dtype));
  TORCH_CHECK_VALUE(tensor.device() == device, name, " is on ", tensor.device(),
                    ", but must be on ", device);
}

inline bool is_dense(const Tensor& tensor, std::uintptr_t alignment = tensor_alignment) {
  return tensor.is_contiguous() &&
         reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr()) % alignment == 0;
}

/// One call of `kernels` on the sequences of `x`, [batch, time, ...]. It keeps alive the copies
/// that it makes. Once they and the workspace are freed, the CUDA allocator reuses them only for
/// later work on the same stream.
class Invocation {
 public:
  Call call;

  Invocation(const Kernels& kernels, const Tensor& x, const OptionalTensor& offsets)
      : kernels_(&kernels), device_guard_(x.device()) {
    const std::int64_t token_count = x.size(0) * x.size(1);
    const std::int64_t sequence_count = offsets ? offsets->numel() - 1 : x.size(0);
    TORCH_CHECK_VALUE(std::max(token_count, sequence_count) <= std::numeric_limits<int>::max(),
                      "the token and sequence counts must be below 2^31, got ", token_count,
                      " and ", sequence_count);
    call.token_count = static_cast<int>(token_count);
    call.sequence_count = static_cast<int>(sequence_count);
    if (!offsets) return;
    TORCH_CHECK_VALUE(x.size(0) == 1, "with cu_seqlens the batch size must be 1, got ", x.size(0));
    check_tensor("cu_seqlens", *offsets, {std::max<std::int64_t>(sequence_count, 1) + 1}, at::kInt,
                 at::kCPU);
    call.offsets = static_cast<const int*>(add_input(*offsets));
    TORCH_CHECK(token_count > 0 || std::all_of(call.offsets, call.offsets + sequence_count + 1,
                                               [](int offset) { return offset == 0; }),
                "cu_seqlens must be all 0 for a batch of 0 tokens");
  }

  /// Returns the address of `tensor`, or of a copy if it is not contiguous and aligned.
  const void* add_input(const Tensor& tensor, std::uintptr_t alignment = tensor_alignment) {
    const bool needs_copy = !is_dense(tensor, alignment);
    return inputs_.emplace_back(needs_copy ? tensor.clone(at::MemoryFormat::Contiguous) : tensor)
        .const_data_ptr();
  }

  /// A forward pass writes `activations`, which must then be a new allocation.
  void set_activations(const Tensor& activations) {
    check_tensor("the saved activations", activations, {activations.numel()}, at::kByte,
                 get_device());
    const std::size_t min_bytes = kernels_->get_activation_bytes(call);
    TORCH_CHECK_VALUE(activations.nbytes() >= min_bytes, "the saved activations must have ",
                      min_bytes, " bytes, got ", activations.nbytes());
    const std::uintptr_t alignment = get_device().is_cpu() ? 64 : 256;  // of the backend's Memory
    const auto* data = static_cast<const std::byte*>(add_input(activations, alignment));
    call.activations = {const_cast<std::byte*>(data), activations.nbytes()};
  }

  /// Completes `call`, and then calls `launch()`, unless there are no tokens.
  template <class Launch>
  void run(Launch launch) {
    if (call.token_count == 0) return;
    const at::Device device = get_device();
    const Tensor workspace =
        allocate_bytes(static_cast<std::int64_t>(kernels_->get_workspace_bytes(call)), device);
    call.workspace = {static_cast<std::byte*>(workspace.data_ptr()), workspace.nbytes()};
    if (device.is_cpu()) {
      call.thread_count = at::get_num_threads();
    } else {
      call.stream = c10::impl::getDeviceGuardImpl(device.type())->getStream(device).native_handle();
      call.device_index = static_cast<unsigned char>(device.index());
    }
    try {
      launch();
    } catch (const std::exception& error) {
      TORCH_CHECK(false, "msgla: ", error.what());
    }
  }

 private:
  [[nodiscard]] at::Device get_device() const { return device_guard_.current_device(); }

  const Kernels* kernels_;
  c10::DeviceGuard device_guard_;
  std::vector<Tensor> inputs_;
};

}  // namespace msgla::pytorch
