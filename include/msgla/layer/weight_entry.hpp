// The descriptor of one matrix or vector in a weight buffer, and the arena that allocates them.
#pragma once

#include <cstddef>

#include "msgla/core/arena.hpp"
#include "msgla/ops/backend.hpp"

namespace msgla::inline MSGLA_ABI::detail {

enum class StorageLayout {
  packed,       // the backend's Matrix
  packed_gate,  // the backend's GateMatrix
  packed_fp8,   // the backend's Fp8Matrix, which starts with its Matrix
  row_major,    // fp32, as in the checkpoint
  transposed,   // fp32, [cols, rows]
};

/// The location and the shape of one or more stacked tensors in the weight buffer.
struct WeightEntry {
  std::size_t offset = 0;
  std::size_t bytes = 0;  // including the padding before the next entry
  int rows = 0;
  int cols = 0;
  StorageLayout layout = StorageLayout::row_major;

  template <class Matrix>
  [[nodiscard]] Matrix get_matrix(const std::byte* weights) const {
    return {Region<typename Matrix::Element>{offset}.resolve(weights), rows, cols};
  }

  /// Null for a tensor that the config omits.
  [[nodiscard]] const float* get_floats(const std::byte* weights) const {
    return rows * cols > 0 ? Region<float>{offset}.resolve(weights) : nullptr;
  }
};

template <Backend B>
struct WeightArena : Arena<typename B::Memory> {
  constexpr WeightEntry allocate_entry(StorageLayout layout, int rows, int cols = 1) {
    if constexpr (has_separate_gate_matrix<B>) {
      if (layout == StorageLayout::packed_gate) {
        return allocate_matrix<typename B::GateMatrix>(layout, rows, cols);
      }
    }
    if constexpr (B::has_fp8) {
      if (layout == StorageLayout::packed_fp8)
        return allocate_matrix<typename B::Fp8Matrix>(layout, rows, cols);
    }
    if (layout == StorageLayout::packed) {
      return allocate_matrix<typename B::Matrix>(layout, rows, cols);
    }
    return allocate_elements<float>(layout, rows, cols, to_size(rows) * to_size(cols));
  }

 private:
  template <class Matrix>
  constexpr WeightEntry allocate_matrix(StorageLayout layout, int rows, int cols) {
    return allocate_elements<typename Matrix::Element>(layout, rows, cols,
                                                       Matrix::get_element_count(rows, cols));
  }

  template <class T>
  constexpr WeightEntry allocate_elements(StorageLayout layout, int rows, int cols,
                                          std::size_t element_count) {
    const std::size_t offset = this->template allocate<T>(element_count).offset;
    return {offset, this->bytes() - offset, rows, cols, layout};
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
