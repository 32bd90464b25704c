// InPlaceWeightsView: runs a layer on a caller's tensors without packing them, on the CPU.
#pragma once

#include "msgla/core/push_macros.inc"

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include "msgla/backend/cpu/in_place.hpp"
#include "msgla/core/buffer_check.hpp"
#include "msgla/layer/weights.hpp"

namespace msgla::inline MSGLA_ABI {

/// For calls of a few tokens on weights that may change between calls: packing them would take
/// longer than such a call.
template <AnyLayerConfig C>
class InPlaceWeightsView {
 public:
  static constexpr std::size_t bytes = WeightsView<C, CpuInPlace>::bytes;

  /// `tensors` has the row-major values of each of `Weights<C>::tensors()`: float, or the bits of
  /// bf16. `memory` has at least `bytes`, aligned to `HostMemory::alignment`. It gets the addresses
  /// of the projections' rows and copies of the small tensors, so construct the view again after a
  /// change. It and `tensors` must outlive the view.
  template <class T>
    requires std::same_as<T, float> || std::same_as<T, std::uint16_t>
  InPlaceWeightsView(std::span<const std::span<const T>> tensors, std::span<std::byte> memory)
      : data_(memory.data()) {
    using Matrix = CpuInPlace::Matrix;
    const CpuInPlace backend;
    detail::check_buffer(backend, "InPlaceWeightsView: memory", memory, bytes);
    detail::check_tensors<C>(backend, "tensors", tensors);
    auto tensor = tensors.begin();
    for (const auto& [entry, stacked_tensors] : detail::get_weight_entries<C, CpuInPlace>()) {
      for (const detail::StackedTensor& stacked : stacked_tensors) {
        const T* source = (tensor++)->data();
        const auto [offset, size, layout] = detail::locate_tensor(entry, stacked);
        if (entry.layout == detail::StorageLayout::packed) {
          auto* pointers = detail::Region<Matrix::Element>{entry.offset}.resolve(memory.data());
          Matrix::pack<T>({source, size / entry.cols, entry.cols}, pointers + stacked.first_row);
          continue;
        }
        float* values = detail::Region<float>{entry.offset}.resolve(memory.data()) + offset;
        const Index column_count = layout.is_row_major() ? size : layout.cols;
        const Index column_stride = layout.is_row_major() ? 1 : layout.column_stride;
        for (Index row = 0; row * column_count < size; ++row) {
          for (Index column = 0; column < column_count; ++column) {
            values[row + column * column_stride] = detail::cpu::widen(*source++);
          }
        }
      }
    }
  }

  operator WeightsView<C, CpuInPlace>() const { return {data_}; }

 private:
  const std::byte* data_;
};

}  // namespace msgla::inline MSGLA_ABI

#include "msgla/core/pop_macros.inc"
