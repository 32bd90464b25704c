// Tensors: one fp32 value per parameter of a config, such as its gradient.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <vector>

#include "msgla/layer/weights.hpp"
#include "msgla/model/layout.hpp"

namespace msgla::inline MSGLA_ABI {
namespace detail {

/// The fp32 counterpart of a weight buffer. An entry that starts at the buffer's n-th `T` starts at
/// the n-th float here, so it needs no separate layout.
template <class T, class Float>
struct Fp32View {
  Float* data;

  [[nodiscard]] Fp32View offset_by(std::size_t offset) const { return {&data[offset / sizeof(T)]}; }

  /// Row-major, also for an entry that the backend packs.
  Rows<Float> operator[](const WeightEntry& entry) const {
    Float* first = offset_by(entry.offset).data;
    if (entry.layout == StorageLayout::transposed) return {first, entry.cols, entry.rows};
    return entry.cols == 1 && entry.layout == StorageLayout::row_major
               ? Rows{first, 1, entry.rows}
               : Rows{first, entry.rows, entry.cols};
  }
};

}  // namespace detail

/// In the backend's memory. Construction from a source and `for_each` synchronize with a device.
template <AnyConfig C, Backend B = Cpu>
class Tensors {
  using T = B::Scalar;

 public:
  using Config = C;
  /// The number of floats, including the zero padding.
  static constexpr std::size_t size = Weights<C, B>::bytes / sizeof(T);

  static std::vector<TensorInfo> tensors() { return Weights<C, B>::tensors(); }

  /// All zero.
  Tensors() = default;

  template <TensorSource Source>
  explicit Tensors(Source source) {
    for (const detail::RegisteredEntry& registered : detail::list_weight_entries<C, B>()) {
      const std::vector<float> values = detail::read_entry_values(registered, source);
      B::Memory::copy(get_view()[registered.entry].data, values.data(),
                      std::span(values).size_bytes());
    }
  }

  /// Calls visit(tensor, values) for each of `tensors()`, with its row-major values in host memory.
  template <std::invocable<const TensorInfo&, std::span<const float>> Visit>
  void for_each(Visit visit) const {
    for (const detail::RegisteredEntry& registered : detail::list_weight_entries<C, B>()) {
      const detail::WeightEntry& entry = registered.entry;
      std::vector<float> values(detail::to_size(Index{entry.rows} * entry.cols));
      B::Memory::copy(values.data(), get_view()[entry].data, std::span(values).size_bytes());
      detail::visit_entry_tensors(registered, values, visit);
    }
  }

  [[nodiscard]] detail::Fp32View<T, float> get_view() { return {values_.data()}; }
  [[nodiscard]] detail::Fp32View<T, const float> get_view() const { return {values_.data()}; }

 private:
  BufferOn<B, float> values_{size};
};

}  // namespace msgla::inline MSGLA_ABI
