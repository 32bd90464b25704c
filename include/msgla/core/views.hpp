// Non-owning views of rows and of per-state data, for the host and the device.
#pragma once

#include <concepts>
#include <cstdint>
#include <ranges>
#include <string_view>
#include <type_traits>
#include <utility>

#include "msgla/core/error.hpp"
#include "msgla/core/integer.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// An Eigen matrix, array, map or block, recognized without including Eigen.
template <class M, class T>
concept EigenMatrix = requires(M& matrix) {
  { matrix.data() } -> std::convertible_to<T*>;
  matrix.rowStride();
  matrix.colStride();
};

template <class R, class T>
concept ContiguousRow =
    !EigenMatrix<R, T> && std::ranges::contiguous_range<R> && requires(R& range) {
      { std::ranges::data(range) } -> std::convertible_to<T*>;
    };

}  // namespace msgla::inline MSGLA_ABI::detail

namespace msgla {

/// A row-major view of [rows, cols] values. `stride` is the distance between rows, in values.
template <class T>
struct Rows {
  T* data = nullptr;
  Index rows = 0;
  Index cols = 0;
  Index stride = 0;

  MSGLA_ABI_TAG Rows() = default;

  MSGLA_ABI_TAG MSGLA_HOST_DEVICE constexpr Rows(T* first, Index row_count, Index column_count,
                                                 Index row_stride)
      : data(first), rows(row_count), cols(column_count), stride(row_stride) {}

  MSGLA_ABI_TAG MSGLA_HOST_DEVICE constexpr Rows(T* first, Index row_count, Index column_count)
      : Rows(first, row_count, column_count, column_count) {}

  template <class U>
    requires std::same_as<const U, T>
  MSGLA_ABI_TAG MSGLA_HOST_DEVICE constexpr Rows(const Rows<U>& other)
      : Rows(other.data, other.rows, other.cols, other.stride) {}

  template <detail::EigenMatrix<T> M>
  MSGLA_ABI_TAG Rows(M&& matrix)  // NOLINT(bugprone-forwarding-reference-overload): constrained
      : Rows(matrix.data(), matrix.rows(), matrix.cols(),
             matrix.rows() > 1 ? matrix.rowStride() : matrix.cols()) {
    if (rows > 0 && cols > 1 && matrix.colStride() != 1) {
      detail::fail("Rows: the column stride must be 1, got ", matrix.colStride(),
                   "; use an Eigen::RowMajor matrix");
    }
  }

  /// An array, vector or span is one row.
  template <detail::ContiguousRow<T> R>
  MSGLA_ABI_TAG constexpr Rows(
      R&& range)  // NOLINT(bugprone-forwarding-reference-overload): constrained
      : Rows(std::ranges::data(range), 1, std::ranges::ssize(range)) {}

  MSGLA_ABI_TAG MSGLA_HOST_DEVICE constexpr T* operator[](Index row) const {
    return data + row * stride;
  }

  [[nodiscard]] MSGLA_ABI_TAG MSGLA_HOST_DEVICE constexpr Rows slice(Index first,
                                                                     Index count) const {
    return {(*this)[first], count, cols, stride};
  }

  [[nodiscard]] MSGLA_ABI_TAG MSGLA_HOST_DEVICE constexpr Rows columns(Index first,
                                                                       Index count) const {
    return {data + first, rows, count, stride};
  }
};

}  // namespace msgla

namespace msgla::inline MSGLA_ABI::detail {

/// The same member of each state of a pool.
template <class T>
struct PerState {
  T* data = nullptr;
  Index stride = 0;

  MSGLA_HOST_DEVICE constexpr T* operator[](int state_index) const {
    return data + state_index * stride;
  }
  constexpr PerState operator+(Index offset) const { return {data + offset, stride}; }
};

/// One value per branch. Unlike std::array, it can be indexed on the device.
template <class T, int N>
struct PerBranch {
  T values[to_size(N)];

  MSGLA_HOST_DEVICE constexpr T& operator[](int branch) { return values[branch]; }
  MSGLA_HOST_DEVICE constexpr const T& operator[](int branch) const { return values[branch]; }
  [[nodiscard]] constexpr const T* begin() const { return values; }
  [[nodiscard]] constexpr const T* end() const { return values + N; }
};

/// {make(0), ..., make(N - 1)}
template <int N, class Make>
constexpr auto make_per_branch(Make make) {
  return [&]<int... B>(std::integer_sequence<int, B...>) {
    return PerBranch<decltype(make(0)), N>{{make(B)...}};
  }(std::make_integer_sequence<int, N>{});
}

inline void check_branch(int branch, int branch_count) {
  if (branch < 0 || branch >= branch_count) {
    fail("branch must be in [0, ", branch_count, "), got ", branch);
  }
}

template <class T>
void check_shape(std::string_view name, Rows<T> view, Index row_count, Index column_count) {
  if (view.rows != row_count || view.cols != column_count) {
    fail(name, " is ", view.rows, " x ", view.cols, ", but must be ", row_count, " x ",
         column_count);
  }
  if (row_count < 0) fail("the row count of ", name, " must be at least 0, got ", row_count);
  if (row_count > 0 && view.data == nullptr) fail(name, " is a null pointer");
  if (row_count > 1 && view.stride < column_count) {
    fail("the stride of ", name, " must be at least ", column_count, ", got ", view.stride);
  }
}

/// Whether two views have a value in common. Disjoint column ranges of one matrix do not.
template <class T>
bool overlaps(Rows<const T> a, Rows<const T> b) {
  if (a.rows == 0 || b.rows == 0) return false;
  const auto get_address = [](const T* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
  };
  if (get_address(b.data) < get_address(a.data)) std::swap(a, b);
  const auto offset = static_cast<Index>((get_address(b.data) - get_address(a.data)) / sizeof(T));
  if (offset >= (a.rows - 1) * a.stride + a.cols) return false;
  if (a.stride != b.stride) return true;
  const Index column = offset % a.stride;
  return column < a.cols || column + b.cols > a.stride;
}

/// An output may alias its input exactly, but must not overlap it otherwise.
template <class T>
void check_no_partial_overlap(Rows<const T> in, Rows<const T> out) {
  const bool is_same_view = in.data == out.data && (in.rows <= 1 || in.stride == out.stride);
  if (!is_same_view && overlaps(in, out)) fail("the output partially overlaps the input");
}

}  // namespace msgla::inline MSGLA_ABI::detail
