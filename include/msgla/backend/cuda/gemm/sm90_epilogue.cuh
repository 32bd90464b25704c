// Applies an epilogue to the sm_90a GEMM's accumulators in registers, and stores the tile by TMA.
#pragma once

#include <concepts>
#include <utility>

#include "msgla/backend/cuda/gemm/sm90_tile_config.cuh"
#include "msgla/ops/gemm.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <Epilogue E>
using EpilogueOperands = decltype(std::declval<const E&>().load(ColumnAccessor<1>{}, 0));

/// An epilogue that reads, besides its accumulators, at most one float per row.
template <class E>
concept RegisterEpilogue = Epilogue<E> && (std::same_as<EpilogueOperands<E>, NoOperands> ||
                                           std::same_as<EpilogueOperands<E>, float>);

template <class Config, Epilogue E>
class Sm90Epilogue {
  static_assert(RegisterEpilogue<E>);
  using T = Config::T;

 public:
  /// Of one GEMM.
  struct Params {
    TensorMap<T> y;
    TensorMap<T> accumulators[E::pair_offset > 0 ? 2 : 1];  // set only if saves_accumulators
    E epilogue;
    bool saves_accumulators;
    int output_count;
    int row_count;
  };

  /// Of a thread's two rows. Each four accumulators are two columns of the first, and then of the
  /// second.
  struct TileOperands {
    EpilogueOperands<E> rows[2];
  };

  /// Each warp's 16 rows pass through two boxes in turn.
  struct SharedStorage {
    Box<T, 16> boxes[Config::consumer_warp_count][2];
  };

  static Params make_params(const auto& gemm, const E& epilogue) {
    return make_params(gemm.y, gemm.y.cols, epilogue);
  }

  static Params make_params(Rows<const T> y, Index output_count, const E& epilogue) {
    Params params{{y, 16},
                  {},
                  epilogue,
                  saves_accumulators(epilogue),
                  static_cast<int>(output_count),
                  static_cast<int>(y.rows)};
    if constexpr (SavingEpilogue<E>) {
      for (int i = 0; params.saves_accumulators && i < std::ssize(params.accumulators); ++i) {
        params.accumulators[i] = {epilogue.accumulators.columns(i * E::pair_offset, output_count),
                                  16};
      }
    }
    return params;
  }

  __device__ Sm90Epilogue(SharedStorage& shared, int warp) : shared_(shared), warp_(warp) {}

  [[nodiscard]] __device__ __forceinline__ TileOperands load_operands(const Params& params,
                                                                      TileCoord tile) const {
    const auto load = [&](int half) {
      return params.epilogue.load(ColumnAccessor<1>{}, get_operand_row(params, tile, half));
    };
    return {{load(0), load(1)}};
  }

  /// `acc` holds this warp's 16 rows of the tile's first 2 * Count columns.
  template <int Count>
  __device__ __forceinline__ void store_tile(const Params& params, TileCoord tile,
                                             const TileOperands& operands, float (&acc)[Count]) {
    apply(params, tile, operands, acc);
    store<E::pair_offset != 0 ? Count : 2 * Count>(params.y, tile, acc);
  }

  /// Shared memory must outlive the stores that read it.
  __device__ __forceinline__ static void wait_for_stores() { tma_store_wait<0>(); }

 protected:
  /// Saves the accumulators if the epilogue says so, and replaces the first ones by the outputs.
  template <int Count>
  __device__ __forceinline__ void apply(const Params& params, TileCoord tile,
                                        const TileOperands& operands, float (&acc)[Count]) {
    constexpr int output_count = E::pair_offset > 0 ? Count / 2 : Count;  // of this thread
    constexpr int pair_index = Count - output_count;
    if (SavingEpilogue<E> && params.saves_accumulators) {
      store<2 * output_count>(params.accumulators[0], tile, acc);
      if constexpr (pair_index > 0) {
        store<2 * output_count>(params.accumulators[1], tile, acc + pair_index);
      }
    }
#pragma unroll
    for (int i = 0; i < output_count; ++i) {
      acc[i] = apply_epilogue(params.epilogue, operands.rows[i % 4 / 2], FloatVector<1>(acc[i]),
                              FloatVector<1>(acc[pair_index + i]))
                   .value[0];
    }
  }

  /// Waits until the store that last read the returned box has completed.
  __device__ __forceinline__ Box<T, 16>& acquire_box() {
    tma_store_wait<1>();
    return shared_.boxes[warp_][store_count_++ % 2];
  }

  [[nodiscard]] __device__ int get_first_row(TileCoord tile) const { return tile.row + 16 * warp_; }

  /// A row past the end repeats the last one.
  [[nodiscard]] __device__ int get_operand_row(const Params& params, TileCoord tile,
                                               int half) const {
    return min(get_first_row(tile) + get_lane_row() + 8 * half, params.row_count - 1);
  }

 private:
  template <int ColumnCount>
  __device__ __forceinline__ void store(const TensorMap<T>& destination, TileCoord tile,
                                        const float* acc) {
    static_assert(ColumnCount % box_cols == 0);
    const int lane = Warp::rank();
#pragma unroll
    for (int first = 0; first < ColumnCount; first += box_cols) {
      auto& box = acquire_box();
#pragma unroll
      for (int i = 0; i < box_cols; i += 16) {
        stmatrix(box.at(lane % 16, i + lane / 16 * 8), Fragment<T>::pack(acc + (first + i) / 2));
      }
      destination.store(box.values, get_first_row(tile), tile.column + first);
    }
  }

  SharedStorage& shared_;
  int warp_;
  unsigned store_count_ = 0;
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
