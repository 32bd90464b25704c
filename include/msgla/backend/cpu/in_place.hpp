// A CPU backend whose GEMMs read row-major weights where their owner keeps them.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "msgla/backend/cpu/cpu.hpp"

namespace msgla::inline MSGLA_ABI {
namespace detail::cpu {

MSGLA_INLINE float widen(float value) { return value; }
MSGLA_INLINE float widen(std::uint16_t bf16) {
  return std::bit_cast<float>(std::uint32_t{bf16} << 16U);
}

MSGLA_INLINE Floats load_widened(const float* source) { return Floats::load(source); }
MSGLA_INLINE Floats load_widened(const std::uint16_t* source) {
  float values[native_lane_count];
  for (int i = 0; i < native_lane_count; ++i) values[i] = widen(source[i]);
  return Floats::load(values);
}

/// W[out, in] as the addresses of its rows, which are all float or all bf16.
struct RowPointerMatrix {
  struct Element {
    const void* row;
    bool is_bf16;
  };

  const Element* data;
  int rows;
  int cols;

  static constexpr std::size_t get_element_count(int rows, int /*cols*/) { return to_size(rows); }
  static constexpr std::size_t get_scratch_bytes(int /*rows*/, int /*cols*/) { return 0; }

  /// `values` must outlive `pointers`.
  template <class T>
  static void pack(Rows<const T> values, Element* pointers) {
    for (Index row = 0; row < values.rows; ++row) pointers[row] = {values[row], sizeof(T) == 2};
  }

  /// The last row, if `row` is past it.
  template <class T>
  [[nodiscard]] const T* get_row(int row) const {
    return static_cast<const T*>(data[min(row, rows - 1)].row);
  }

  [[nodiscard]] float at(int row, int col) const {
    return data->is_bf16 ? widen(get_row<std::uint16_t>(row)[col]) : get_row<float>(row)[col];
  }
};

/// Columns `first` to `end` of y = x W^T. It is bound by reading W, if x has few rows.
template <class T>
void multiply_in_place(const GemmArgs<RowPointerMatrix, float>& gemm, int first, int end) {
  constexpr int tile_size = 4;
  const int depth = gemm.weight.cols;
  const int vectorized_depth = depth - depth % native_lane_count;
  for (; first < end; first += tile_size) {
    const T* w[2 * tile_size];  // this tile's rows, and the next one's
    for (int j = 0; j < 2 * tile_size; ++j) w[j] = gemm.weight.get_row<T>(first + j);
    for (Index row = 0; row < gemm.x.rows; ++row) {
      const float* x = gemm.x[row];
      Floats sums[tile_size]{0.0F, 0.0F, 0.0F, 0.0F};
      for (int k = 0; k < vectorized_depth; k += native_lane_count) {
        MSGLA_UNROLL
        for (int j = 0; j < tile_size; ++j) {
          __builtin_prefetch(w[tile_size + j] + k, 0, 2);
          sums[j] = fma(Floats::load(x + k), load_widened(w[j] + k), sums[j]);
        }
      }
      MSGLA_UNROLL
      for (int j = 0; j < tile_size; ++j) {
        float sum = sums[j].reduce_sum();
        for (int k = vectorized_depth; k < depth; ++k) sum += x[k] * widen(w[j][k]);
        if (first + j < end) gemm.y[row][first + j] = sum;
      }
    }
  }
}

}  // namespace detail::cpu

/// Runs a LayerView on an InPlaceWeightsView.
class CpuInPlace : public Cpu {
 public:
  using Matrix = detail::cpu::RowPointerMatrix;
  using GateMatrix = Matrix;

  CpuInPlace(const Cpu& backend = {}) : Cpu(backend) {}

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): backends dispatch statically
  template <int N>
  void gemm(const detail::GemmGroup<detail::GemmArgs<Matrix, float>, N>& gemms,
            detail::IdentityEpilogue /*epilogue*/) const {
    detail::cpu::Work work = 0;  // reading a weight costs about as much as eight rows
    for (const auto& args : gemms) {
      if (args.x.rows > 0) work += (args.x.rows + 8) * args.weight.rows * args.weight.cols;
    }
    const int task_count = get_scheduler().choose_task_count(work);
    get_scheduler().parallel_for(task_count, work, [&](int task) {
      for (const auto& args : gemms) {
        if (args.x.rows == 0) continue;
        const auto multiply = args.weight.data->is_bf16
                                  ? detail::cpu::multiply_in_place<std::uint16_t>
                                  : detail::cpu::multiply_in_place<float>;
        const Index output_count = args.weight.rows;
        multiply(args, static_cast<int>(output_count * task / task_count),
                 static_cast<int>(output_count * (task + 1) / task_count));
      }
    });
  }
};

}  // namespace msgla::inline MSGLA_ABI
