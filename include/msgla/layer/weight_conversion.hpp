// Converts between named row-major tensors and the entries of a weight buffer, in two steps:
//
//   1. An entry's values are its tensors, stacked with zero rows between them, and transposed if
//      its layout says so. `locate_tensor` defines this, for both directions and every memory.
//   2. `pack_entry` converts fp32 values to the format that the backend's kernels read.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "msgla/core/tensor.hpp"
#include "msgla/layer/tensor_registry.hpp"
#include "msgla/ops/copy_tensors.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// The elements of one tensor among its entry's values.
struct TensorLocation {
  Index offset;
  Index size;
  TensorLayout layout;

  /// `values` is the entry's first value.
  template <class T, class Void = std::conditional_t<std::is_const_v<T>, const void, void>>
  [[nodiscard]] TensorPointer<Void> resolve(T* values) const {
    return {values + offset, std::same_as<const T, const float>, layout};
  }
};

inline TensorLocation locate_tensor(const WeightEntry& entry, const StackedTensor& stacked) {
  const auto size = static_cast<Index>(stacked.tensor.size());
  if (entry.layout == StorageLayout::transposed) {
    return {stacked.first_row, size, {entry.cols, entry.rows}};
  }
  return {Index{stacked.first_row} * entry.cols, size, {}};
}

/// `Matrix::pack` and memcpy, as the `packer` of `pack_entry` for host memory.
template <Backend B>
struct HostPacker : HostMemory {
  static void pack(Rows<const float> values, B::Matrix::Element* packed) {
    B::Matrix::pack(values, packed);
  }

  static void pack_fp8(Rows<const float> values, B::Matrix::Element* packed) {
    B::Fp8Matrix::pack(values, packed);
  }
};

/// Converts an entry's `values` to its storage format, at `destination`. Both are in the memory of
/// `packer`: a HostPacker or a training backend.
template <Backend B, class Packer>
void pack_entry(const Packer& packer, const WeightEntry& entry, const float* values,
                std::byte* destination) {
  const Rows<const float> matrix{values, entry.rows, entry.cols};
  if (entry.layout == StorageLayout::packed) {
    return packer.pack(matrix, Region<typename B::Matrix::Element>{}.resolve(destination));
  }
  if constexpr (has_separate_gate_matrix<B>) {
    if (entry.layout == StorageLayout::packed_gate) {
      using Gate = B::GateMatrix;
      return Gate::pack(matrix, Region<typename Gate::Element>{}.resolve(destination));
    }
  }
  if constexpr (B::has_fp8) {
    if (entry.layout == StorageLayout::packed_fp8) {
      return packer.pack_fp8(matrix, Region<typename B::Matrix::Element>{}.resolve(destination));
    }
  }
  packer.copy(destination, values, sizeof(float) * to_size(entry.rows) * to_size(entry.cols));
}

// Tensors in host memory, one entry at a time.

/// Returns the entry's values, with each tensor filled by `source`.
template <TensorSource Source>
std::vector<float> read_entry_values(const RegisteredEntry& registered, Source& source) {
  std::vector<float> values(to_size(Index{registered.entry.rows} * registered.entry.cols));
  for (const StackedTensor& stacked : registered.tensors) {
    const auto [offset, size, layout] = locate_tensor(registered.entry, stacked);
    std::vector<float> row_major(layout.is_row_major() ? 0 : to_size(size));
    source(stacked.tensor, layout.is_row_major()
                               ? std::span(values).subspan(to_size(offset), to_size(size))
                               : std::span(row_major));
    for (Index i = 0; i < std::ssize(row_major); ++i) {
      values[to_size(offset + layout.get_index(i))] = row_major[to_size(i)];
    }
  }
  return values;
}

/// The inverse: calls visit(tensor, row-major values) for each tensor in the entry's `values`.
template <class Visit>
void visit_entry_tensors(const RegisteredEntry& registered, std::span<const float> values,
                         Visit& visit) {
  for (const StackedTensor& stacked : registered.tensors) {
    const auto [offset, size, layout] = locate_tensor(registered.entry, stacked);
    std::vector<float> row_major(layout.is_row_major() ? 0 : to_size(size));
    for (Index i = 0; i < std::ssize(row_major); ++i) {
      row_major[to_size(i)] = values[to_size(offset + layout.get_index(i))];
    }
    visit(stacked.tensor, layout.is_row_major() ? values.subspan(to_size(offset), to_size(size))
                                                : std::span<const float>(row_major));
  }
}

/// Packs an entry's host `values` into `weights`, in the backend's memory, with zero padding.
template <Backend B>
void store_entry(const WeightEntry& entry, std::span<const float> values, std::byte* weights) {
  std::vector<std::byte> packed(entry.bytes);
  pack_entry<B>(HostPacker<B>{}, entry, values.data(), packed.data());
  B::Memory::copy(weights + entry.offset, packed.data(), entry.bytes);
}

// Tensors in the backend's memory, all at once.

/// `list_weight_entries`, computed once.
template <AnyConfig C, Backend B>
const std::vector<RegisteredEntry>& get_weight_entries() {
  static const std::vector<RegisteredEntry> entries = list_weight_entries<C, B>();
  return entries;
}

/// Checks that `tensors` has one span of the right size for each of `Weights::tensors()`.
template <AnyConfig C, Backend B, class T>
void check_tensors(const B& backend, std::string_view name, std::span<const std::span<T>> tensors) {
  std::size_t tensor_count = 0;
  for (const RegisteredEntry& registered : get_weight_entries<C, B>()) {
    tensor_count += registered.tensors.size();
  }
  if (tensors.size() != tensor_count) {
    fail(name, " must have ", tensor_count, " spans, one per tensor, got ", tensors.size());
  }
  auto values = tensors.begin();
  for (const RegisteredEntry& registered : get_weight_entries<C, B>()) {
    for (const auto& [tensor, first_row] : registered.tensors) {
      if (values->size() != tensor.size()) {
        fail(name, ": ", tensor.name, " must have ", tensor.size(), " elements, got ",
             values->size());
      }
      check_rows(backend, tensor.name, Rows{values++->data(), 1, 1}, 1, 1);
    }
  }
}

/// Calls add_copy(op, entry, location, tensor) for each of the checked `tensors`, and runs the
/// copies. A layer's take one launch.
template <AnyConfig C, Backend B, class T, class AddCopy>
void copy_tensors(const B& backend, std::span<const std::span<T>> tensors, AddCopy add_copy) {
  CopyTensors<typename B::Scalar, 2 + 12 * C::branch_count> op;
  auto values = tensors.begin();
  for (const auto& [entry, stacked_tensors] : get_weight_entries<C, B>()) {
    for (const StackedTensor& stacked : stacked_tensors) {
      add_copy(op, entry, locate_tensor(entry, stacked), TensorLocation{}.resolve(values->data()));
      if (++values == tensors.end() || op.is_full()) {
        backend.run(op);
        op = {};
      }
    }
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail
