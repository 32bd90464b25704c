// A row-wise op that copies, converts and transposes many tensors in one launch.
#pragma once

#include <concepts>
#include <cstdint>

#include "msgla/core/integer.hpp"
#include "msgla/ops/rowwise_op.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// The element order of a [rows, cols] matrix in memory. The default is row-major.
struct TensorLayout {
  int cols = 1;
  int column_stride = 0;  // of a column-major matrix; 0 if it is row-major

  [[nodiscard]] MSGLA_HOST_DEVICE bool is_row_major() const { return column_stride == 0; }

  /// The index in memory of row-major element `i`.
  [[nodiscard]] MSGLA_HOST_DEVICE Index get_index(Index i) const {
    return is_row_major() ? i : i % cols * column_stride + i / cols;
  }
};

/// A tensor whose element type is a run-time value: float, or the backend's Scalar.
template <class Void>
struct TensorPointer {
  Void* data;
  bool is_fp32;
  TensorLayout layout{};

  [[nodiscard]] bool is_vectorizable() const {
    return layout.is_row_major() && reinterpret_cast<std::uintptr_t>(data) % 16 == 0;
  }
};

/// Copies up to `MaxCount` tensors, whose elements are float or `T`.
template <class T, int MaxCount>
class CopyTensors {
 public:
  static constexpr int width = 1024;  // elements per item

  [[nodiscard]] bool is_full() const { return count_ == MaxCount; }

  /// Requires !is_full().
  void add(TensorPointer<const void> source, TensorPointer<void> destination, Index element_count) {
    const int first_item = get_item_count();
    item_ends_[count_] = first_item + static_cast<int>(ceil_div(element_count, width));
    copies_[count_++] = {source, destination, element_count, first_item,
                         source.is_vectorizable() && destination.is_vectorizable()};
  }

  [[nodiscard]] int get_item_count() const { return count_ > 0 ? item_ends_[count_ - 1] : 0; }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int item) const {
    int i = 0;
    while (item >= item_ends_[i]) ++i;
    const Copy& copy = copies_[i];
    const Index first = Index{item - copy.first_item} * width;
    if (std::same_as<T, float> || copy.source.is_fp32) return copy_from<float>(group, copy, first);
    copy_from<T>(group, copy, first);
  }

 private:
  struct Copy {
    TensorPointer<const void> source;
    TensorPointer<void> destination;
    Index element_count;
    int first_item;
    bool is_vectorized;
  };

  template <class Source, class ThreadGroup>
  MSGLA_HOST_DEVICE static void copy_from(const ThreadGroup& group, const Copy& copy, Index first) {
    if (std::same_as<T, float> || copy.destination.is_fp32) {
      return copy_item<Source, float>(group, copy, first);
    }
    copy_item<Source, T>(group, copy, first);
  }

  template <class Source, class Destination, class ThreadGroup>
  MSGLA_HOST_DEVICE static void copy_item(const ThreadGroup& group, const Copy& copy, Index first) {
    const auto* source = static_cast<const Source*>(copy.source.data);
    auto* destination = static_cast<Destination*>(copy.destination.data);
    const Index end = min(first + width, copy.element_count);
    if (copy.is_vectorized && end - first == width) {
      return group.for_each_column(ColumnCount<width>{}, [&](auto columns) {
        columns.store(destination + first, columns.load(source + first));
      });
    }
    for (Index i = first + group.rank(); i < end; i += group.size()) {
      const auto value = static_cast<float>(source[copy.source.layout.get_index(i)]);
      destination[copy.destination.layout.get_index(i)] = static_cast<Destination>(value);
    }
  }

  int count_ = 0;
  int item_ends_[to_size(MaxCount)]{};  // one past each copy's last item
  Copy copies_[to_size(MaxCount)]{};
};

}  // namespace msgla::inline MSGLA_ABI::detail
