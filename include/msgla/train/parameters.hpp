// Parameters: the trainable values of a layer or a model, and their gradients.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "msgla/train/capacity.hpp"
#include "msgla/train/tensors.hpp"

namespace msgla::inline MSGLA_ABI {

/// Master values in fp32, their gradients, and the compute weights that the backend runs.
template <AnyConfig C, TrainingBackend B = Cpu>
class Parameters {
 public:
  using Config = C;

  static std::vector<TensorInfo> tensors() { return Weights<C, B>::tensors(); }

  /// Calls `source(tensor, values)` once for each of `tensors()`.
  template <TensorSource Source>
  explicit Parameters(Source source) : values_(std::move(source)) {
    Training<B> backend;
    sync_compute_weights(backend);
    backend.wait();
  }

  /// The compute weights, for a Layer, Stack or LanguageModel. The view reflects each update.
  [[nodiscard]] WeightsView<C, B> weights() const& { return {weights_.data()}; }
  void weights() const&& = delete;

  /// Equals that of Weights loaded from a checkpoint of `values()`. It reads all of them.
  [[nodiscard]] std::uint64_t get_fingerprint() const {
    std::uint64_t fingerprint = 0;
    values_.for_each([&](const TensorInfo& tensor, std::span<const float> values) {
      fingerprint += detail::hash_tensor(tensor, values);
    });
    return fingerprint;
  }

  [[nodiscard]] const Tensors<C, B>& values() const { return values_; }

  /// Each backward pass adds to them, and each step of an optimizer zeroes them.
  [[nodiscard]] const Tensors<C, B>& gradients() const { return gradients_; }
  [[nodiscard]] Tensors<C, B>& gradients() { return gradients_; }

  /// Calls modify(values), which enqueues its work on `backend`, and then updates the compute
  /// weights.
  template <std::invocable<Tensors<C, B>&> Modify>
  void update(Training<B>& backend, Modify modify) {
    modify(values_);
    sync_compute_weights(backend);
  }

 private:
  void sync_compute_weights(Training<B>& backend) {
    for (const auto& [entry, stacked_tensors] : detail::get_weight_entries<C, B>()) {
      detail::pack_entry<B>(backend, entry, values_.get_view()[entry].data,
                            weights_.data() + entry.offset);
    }
  }

  Tensors<C, B> values_;
  Tensors<C, B> gradients_;
  BufferOn<B, std::byte> weights_{Weights<C, B>::bytes};
};

}  // namespace msgla::inline MSGLA_ABI
