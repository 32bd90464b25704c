// The interface between the operators, which include only PyTorch's headers, and the kernels of one
// config and backend, which include only msgla's.
//
// PyTorch owns all memory. Each tensor is contiguous and aligned, and its elements are the
// backend's Scalar unless their type is given. Errors are exceptions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace msgla::pytorch {

using Bytes = std::span<std::byte>;

/// The arguments that all calls have.
struct Call {
  int token_count = 0;
  int sequence_count = 0;
  int head_count = 1;            // of gla
  bool pads_on_grid = false;     // whether padding follows Padding::grid
  const int* offsets = nullptr;  // [sequence_count + 1]; null for sequences of equal length
  const std::uint8_t* mask = nullptr;
  Bytes activations{};  // empty if no backward pass will follow
  Bytes workspace{};    // uninitialized
  void* stream = nullptr;
  int device_index = 0;
  int thread_count = 1;
};

class Kernels {
 public:
  virtual ~Kernels() = default;

  [[nodiscard]] virtual std::size_t get_activation_bytes(const Call& call) const = 0;
  [[nodiscard]] virtual std::size_t get_workspace_bytes(const Call& call) const = 0;
};

/// One pointer for each of `LayerKernels::weights`.
template <class Void>
struct WeightPointers {
  std::span<Void* const> data;
  bool are_bf16;  // or else float; only if `accepts_bf16_weights`
};

class LayerKernels : public Kernels {
 public:
  struct WeightInfo {
    std::string name;
    std::vector<std::int64_t> shape;
  };

  std::vector<WeightInfo> weights;  // sorted by name
  std::int64_t hidden_size = 0;
  std::int64_t state_bytes = 0;  // per sequence

  [[nodiscard]] virtual bool accepts_bf16_weights(const Call& call) const = 0;

  /// Inference: continues `states`.
  virtual void advance(const Call& call, const void* x, WeightPointers<const void> tensors,
                       std::byte* states, void* y) const = 0;

  /// Training: continues `states`, or zero initial states if it is null.
  virtual void forward(const Call& call, const void* x, WeightPointers<const void> tensors,
                       std::byte* states, void* y) const = 0;

  /// `initial_states` are the `states` of `forward` before that call, or null.
  virtual void backward(const Call& call, const void* x, std::byte* initial_states, const void* dy,
                        void* dx, WeightPointers<void> gradients) const = 0;
};

/// `inputs` and `d_inputs` are q, k, v and g.
class GlaKernels : public Kernels {
 public:
  std::int64_t key_dim = 0;
  std::int64_t value_dim = 0;

  /// `states` has the initial states on input, and the final states on output.
  virtual void forward(const Call& call, std::span<const void* const> inputs, float scale,
                       float* states, void* out) const = 0;

  /// `d_states` has the gradients of the final states on input, and those of the initial states on
  /// output.
  virtual void backward(const Call& call, std::span<const void* const> inputs, float scale,
                        const void* d_out, float* d_states,
                        std::span<void* const> d_inputs) const = 0;
};

}  // namespace msgla::pytorch
