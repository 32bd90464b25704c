// Weights: immutable, shared, and packed for one backend.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "msgla/core/tensor.hpp"
#include "msgla/layer/fingerprint.hpp"
#include "msgla/layer/weight_conversion.hpp"

namespace msgla::inline MSGLA_ABI {

/// A non-owning view of packed weights: on the heap, in flash, in a mapped file or on a device.
template <AnyConfig C, Backend B = Cpu>
struct WeightsView {
  static constexpr std::size_t bytes = detail::weight_layout<C, B>.bytes;

  const std::byte* data;                     // aligned to B::Memory::alignment
  std::uint64_t checkpoint_fingerprint = 0;  // of the fp32 values before packing; 0 if unknown

  /// Without a `checkpoint_fingerprint`, this reads all `bytes`.
  [[nodiscard]] std::uint64_t get_fingerprint() const {
    if (checkpoint_fingerprint != 0) return checkpoint_fingerprint;
    return detail::hash_packed_weights<typename B::Memory>({data, bytes});
  }
};

/// Owns the weights of a layer or a model, in one allocation whose address a move keeps.
template <AnyConfig C, Backend B = Cpu>
class Weights {
 public:
  using Config = C;
  static constexpr std::size_t bytes = WeightsView<C, B>::bytes;

  /// The names and shapes that a checkpoint must have.
  static std::vector<TensorInfo> tensors() {
    std::vector<TensorInfo> infos;
    for (detail::RegisteredEntry& registered : detail::list_weight_entries<C, B>()) {
      for (detail::StackedTensor& stacked : registered.tensors) {
        infos.push_back(std::move(stacked.tensor));
      }
    }
    return infos;
  }

  /// Calls `source(tensor, values)` once for each of `tensors()`, to fill its row-major fp32
  /// values.
  template <TensorSource Source>
  explicit Weights(Source source) : buffer_(bytes, detail::Uninitialized{}) {
    // The largest entries go first, so that their fp32 values are freed before most pages of the
    // buffer are touched. That lowers the peak memory.
    const std::vector<detail::RegisteredEntry> entries = detail::list_weight_entries<C, B>();
    auto read_and_hash = [&](const TensorInfo& tensor, std::span<float> values) {
      source(tensor, values);
      fingerprint_ += detail::hash_tensor(tensor, values);
    };
    for (const bool is_large : {true, false}) {
      for (const detail::RegisteredEntry& registered : entries) {
        const detail::WeightEntry& entry = registered.entry;
        if (is_large != (Index{entry.rows} * entry.cols > 8'000'000)) continue;
        detail::store_entry<B>(entry, detail::read_entry_values(registered, read_and_hash),
                               buffer_.data());
      }
    }
  }

  /// Copies weights that are already packed.
  explicit Weights(WeightsView<C, B> view)
      : buffer_(std::span(view.data, bytes)), fingerprint_(view.checkpoint_fingerprint) {}

  Weights(const Weights&) = default;
  Weights(Weights&&) noexcept = default;
  ~Weights() = default;

  /// Overwrites the values in place, so layers that use these weights stay valid.
  Weights& operator=(const Weights&) = default;

  operator WeightsView<C, B>() const& {
    if (buffer_.empty()) detail::fail("these weights have been moved from");
    return {buffer_.data(), fingerprint_};
  }

  /// A view of a temporary would dangle.
  operator WeightsView<C, B>() const&& = delete;

  [[nodiscard]] std::uint64_t get_fingerprint() const {
    return WeightsView<C, B>(*this).get_fingerprint();
  }

 private:
  BufferOn<B, std::byte> buffer_;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace msgla::inline MSGLA_ABI
