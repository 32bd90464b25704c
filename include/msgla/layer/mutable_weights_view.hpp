// MutableWeightsView: packs a caller's tensors into a caller's memory, on the backend.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <type_traits>

#include "msgla/core/buffer_check.hpp"
#include "msgla/layer/weights.hpp"

namespace msgla::inline MSGLA_ABI {
namespace detail {

/// The element type of a caller's tensors.
template <class T, class B>
concept TensorElement = std::same_as<T, float> || std::same_as<T, typename B::Scalar>;

/// The offset of the entries' values in a MutableWeightsView. On a GPU they are the packed weights.
/// The CPU packs panels from a second, row-major copy, which its backward pass reads too.
template <AnyConfig C, Backend B>
inline constexpr std::size_t values_offset = HostBackend<B> ? WeightsView<C, B>::bytes : 0;

}  // namespace detail

/// Weights in memory that the caller owns. It holds no address, so the caller may move it.
template <AnyConfig C, Backend B = Cpu>
class MutableWeightsView {
  static_assert(!detail::has_separate_gate_matrix<B> && !B::has_fp8,
                "msgla: CpuBf16, CpuBf16Dot, CpuInt8, CpuInt4 and CudaFp8 pack their weights only "
                "through Weights");

 public:
  static constexpr std::size_t bytes = detail::values_offset<C, B> + WeightsView<C, B>::bytes;

  /// `memory` has at least `bytes`, aligned to `B::Memory::alignment`. It may be uninitialized, or
  /// hold the result of an earlier `pack`. It and `backend` must outlive the view.
  MutableWeightsView(std::span<std::byte> memory, B& backend)
      : data_(memory.data()), backend_(&backend) {
    detail::check_buffer(backend, "MutableWeightsView: memory", memory, bytes);
  }

  /// Enqueues the conversion of `tensors`: for each of `Weights::tensors()`, its row-major values
  /// in the backend's memory. `T` is float or the backend's Scalar.
  ///
  /// A layer or a model may follow on the same stream. Its GEMMs read weights before their grid
  /// dependency sync, which is safe because each call first launches its plan kernel.
  template <detail::TensorElement<B> T = float>
  void pack(std::span<const std::span<const std::type_identity_t<T>>> tensors) {
    using detail::Region;
    using detail::StorageLayout;
    detail::check_tensors<C>(*backend_, "tensors", tensors);
    [[maybe_unused]] const auto guard = backend_->enter();
    std::byte* values = data_ + detail::values_offset<C, B>;
    backend_->zero(values, WeightsView<C, B>::bytes);  // for the rows that no tensor covers
    detail::copy_tensors<C>(
        *backend_, tensors, [&](auto& op, const auto& entry, const auto& location, auto tensor) {
          op.add(tensor,
                 entry.layout == StorageLayout::packed
                     ? location.resolve(Region<typename B::Scalar>{entry.offset}.resolve(values))
                     : location.resolve(Region<float>{entry.offset}.resolve(values)),
                 location.size);
        });
    if constexpr (detail::HostBackend<B>) {
      for (const auto& [entry, stacked_tensors] : detail::get_weight_entries<C, B>()) {
        std::byte* destination = data_ + entry.offset;
        // The fingerprint covers the padding, which only the unpacked entries have.
        if (entry.layout != StorageLayout::packed) backend_->zero(destination, entry.bytes);
        detail::pack_entry<B>(detail::HostPacker<B>{}, entry, entry.get_floats(values),
                              destination);
      }
    }
  }

  operator WeightsView<C, B>() const { return {data_}; }

 private:
  std::byte* data_;
  B* backend_;
};

}  // namespace msgla::inline MSGLA_ABI
