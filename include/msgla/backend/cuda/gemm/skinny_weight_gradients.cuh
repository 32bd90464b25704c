// Weight gradients of at most 16 rows, dW += dy^T x: those of the router and the gate, and with a
// column of ones for dy, those of biases and norms. Each only streams x, and is too short for a
// launch of its own, so they run as a group: split-K partial sums, then a sum in a fixed order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "msgla/backend/cuda/arch/mma.cuh"
#include "msgla/backend/cuda/gemm/cublaslt.cuh"
#include "msgla/backend/cuda/runtime/launch.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

template <Number T>
class SkinnyWeightGradients {
 public:
  static constexpr int max_row_count = 16;  // of dW
  static constexpr int thread_count = 128;

  /// Appends one gradient. A null `dy` is a column of ones. `workspace` is that of `launch`, which
  /// this calls if the group is full.
  void add(const LaunchContext& context, std::span<std::byte> workspace, Rows<const T> dy,
           Rows<const T> x, Rows<float> d_weight) {
    constexpr Index max_column_count = max_partial_count / max_row_count;
    for (Index first = 0; first < x.cols && x.rows > 0; first += max_column_count) {
      if (problem_count_ == max_problem_count) launch(context, workspace);
      const Index column_count = min(x.cols - first, max_column_count);
      const auto split_limit = min<Index>(max_partial_count / (d_weight.rows * column_count), 64);
      const Index split_size = round_up(ceil_div(x.rows, split_limit), rows_per_step);
      problems_[problem_count_++] = {
          dy, x.columns(first, column_count), d_weight.columns(first, column_count),
          static_cast<int>(split_size), static_cast<int>(ceil_div(x.rows, split_size))};
    }
  }

  /// Computes the gradients, and empties the group.
  void launch(const LaunchContext& context, std::span<std::byte> workspace);

  /// A CTA takes one split of the rows of x, and 64 of its columns.
  __device__ __forceinline__ void compute_partial_sums(float* workspace) const {
    __shared__ float warp_sums[warp_count][max_row_count][tile_width + 1];
    int cta = blockIdx.x;
    const int index = find_problem(cta, [](const Problem& p) { return p.count_tiles(); });
    const Problem& problem = problems_[index];
    const int split = cta / problem.count_column_tiles();
    const int first_column = cta % problem.count_column_tiles() * tile_width;

    float acc[vector_width][4] = {};
    if (problem.is_aligned()) {
      multiply_split<true>(problem, split, first_column, acc);
    } else {
      multiply_split<false>(problem, split, first_column, acc);
    }
#pragma unroll
    for (int i = 0; i < 4 * vector_width; ++i) {
      const int column = (2 * get_lane_pair() + i % 2) * vector_width + i / 4;
      warp_sums[Warp::get_index()][get_lane_row() + i % 4 / 2 * 8][column] = acc[i / 4][i % 4];
    }
    __syncthreads();

    const Rows<float> partial_sums = problem.get_partial_sums(workspace, index, split);
    const int column = threadIdx.x % tile_width;
    if (first_column + column >= partial_sums.cols) return;
    for (int row = threadIdx.x / tile_width; row < partial_sums.rows;
         row += thread_count / tile_width) {
      float sum = 0;
      for (const auto& sums : warp_sums) sum += sums[row][column];
      partial_sums[row][first_column + column] = sum;
    }
  }

  /// A CTA takes 32 values of dW, and each of its warps a part of the splits.
  __device__ __forceinline__ void add_partial_sums(float* workspace) const {
    __shared__ float warp_sums[warp_count][warp_size];
    int cta = blockIdx.x;
    const int index = find_problem(cta, [](const Problem& p) { return p.count_output_vectors(); });
    const Problem& problem = problems_[index];
    const int output = cta * warp_size + Warp::rank();
    const int row = output / static_cast<int>(problem.d_weight.cols);
    const int column = output % static_cast<int>(problem.d_weight.cols);
    const bool is_active = row < problem.d_weight.rows;
    float sum = is_active && Warp::get_index() == 0 ? problem.d_weight[row][column] : 0;
#pragma unroll 8
    for (int split = Warp::get_index(); is_active && split < problem.split_count;
         split += warp_count) {
      sum += problem.get_partial_sums(workspace, index, split)[row][column];
    }
    warp_sums[Warp::get_index()][Warp::rank()] = sum;
    __syncthreads();
    if (!is_active || Warp::get_index() > 0) return;
    for (int warp = 1; warp < warp_count; ++warp) sum += warp_sums[warp][Warp::rank()];
    problem.d_weight[row][column] = sum;
  }

 private:
  static constexpr int max_problem_count = 16;
  static constexpr Index max_partial_count =  // of one problem
      CublasLt::workspace_bytes / sizeof(float) / max_problem_count;
  static constexpr int warp_count = thread_count / warp_size;
  static constexpr int tile_width = 8 * vector_width;
  static constexpr int unroll = sizeof(T) == 2 ? 4 : 1;
  static constexpr int rows_per_step = warp_count * unroll * 16;

  struct Problem {
    Rows<const T> dy;      // [K, M]
    Rows<const T> x;       // [K, N]
    Rows<float> d_weight;  // [M, N]
    int split_size;
    int split_count;

    [[nodiscard]] MSGLA_HOST_DEVICE int count_column_tiles() const {
      return ceil_div(static_cast<int>(x.cols), tile_width);
    }
    [[nodiscard]] MSGLA_HOST_DEVICE int count_tiles() const {
      return split_count * count_column_tiles();
    }
    [[nodiscard]] MSGLA_HOST_DEVICE int count_output_vectors() const {
      return ceil_div(static_cast<int>(d_weight.rows * d_weight.cols), warp_size);
    }

    [[nodiscard]] __device__ bool is_aligned() const {
      return (x.cols | x.stride) % vector_width == 0 &&
             reinterpret_cast<std::uintptr_t>(x.data) % 16 == 0;
    }

    [[nodiscard]] __device__ Rows<float> get_partial_sums(float* workspace, int index,
                                                          int split) const {
      return {workspace + index * max_partial_count + split * d_weight.rows * d_weight.cols,
              d_weight.rows, d_weight.cols};
    }

    /// Of two rows. Indices past the end repeat the last, so that no load needs a branch: x is 0
    /// in those rows, and the results of those columns are not stored.
    [[nodiscard]] __device__ __forceinline__ Pair<T> load_dy(int row, int next_row,
                                                             int column) const {
      const T* values = dy.data + min(column, static_cast<int>(dy.cols) - 1);
      const int last_row = static_cast<int>(dy.rows) - 1;
      return pack_pair<T>(static_cast<float>(values[min(row, last_row) * dy.stride]),
                          static_cast<float>(values[min(next_row, last_row) * dy.stride]));
    }
  };

  /// Returns the problem of CTA `cta`, and makes `cta` relative to that problem's first.
  template <class CountCtas>
  __device__ __forceinline__ int find_problem(int& cta, CountCtas count_ctas) const {
    int index = 0;
    while (cta >= count_ctas(problems_[index])) cta -= count_ctas(problems_[index++]);
    return index;
  }

  /// An MMA may take its rows and columns in any order. So a lane loads one vector of each of four
  /// rows, and MMA i takes element i of all vectors, with no transpose in shared memory.
  template <bool Aligned>
  __device__ __forceinline__ static void multiply_split(const Problem& problem, int split,
                                                        int first_column,
                                                        float (&acc)[vector_width][4]) {
    const int column = first_column + get_lane_row() * vector_width;
    const int column_count = static_cast<int>(problem.x.cols) - column;
    const int end = min((split + 1) * problem.split_size, static_cast<int>(problem.x.rows));
    constexpr int step_count = Aligned ? unroll : 1;
#pragma unroll 1
    for (int first = split * problem.split_size + Warp::get_index() * step_count * 16; first < end;
         first += warp_count * step_count * 16) {
      const auto get_row = [&](int i) { return first + 4 * i + get_lane_pair(); };
      Packed<T, vector_width> x[4 * step_count];
#pragma unroll
      for (int i = 0; i < 4 * step_count; ++i) {
        x[i] = Packed<T, vector_width>::template load_partial<Aligned>(
            problem.x[get_row(i)] + column, get_row(i) < end ? column_count : 0);
      }
      Fragment<T> dy[step_count];
#pragma unroll
      for (int i = 0; i < 4 * step_count; ++i) dy[i / 4].pair[i % 4] = pack_pair<T>(1, 1);
      if (problem.dy.data != nullptr) {
#pragma unroll
        for (int i = 0; i < 4 * step_count; ++i) {
          dy[i / 4].pair[i % 4] = problem.load_dy(get_row(i / 2 * 2), get_row(i / 2 * 2 + 1),
                                                  get_lane_row() + i % 2 * 8);
        }
      }
#pragma unroll
      for (int step = 0; step < step_count; ++step) {
#pragma unroll
        for (int i = 0; i < vector_width; ++i) {
          const auto get_pair = [&](int k) {
            return pack_pair<T>(x[4 * step + k].unpack().value[i],
                                x[4 * step + k + 1].unpack().value[i]);
          };
          mma(acc[i], dy[step], get_pair(0), get_pair(2));
        }
      }
    }
  }

  Problem problems_[max_problem_count] = {};
  int problem_count_ = 0;
};

template <class Group>
__global__ void __launch_bounds__(Group::thread_count, 3)
    partial_weight_gradients_kernel(const __grid_constant__ Group group, float* workspace) {
  sync_and_launch_dependents();
  group.compute_partial_sums(workspace);
}

template <class Group>
__global__ void __launch_bounds__(Group::thread_count)
    add_weight_gradients_kernel(const __grid_constant__ Group group, float* workspace) {
  sync_and_launch_dependents();
  group.add_partial_sums(workspace);
}

template <Number T>
void SkinnyWeightGradients<T>::launch(const LaunchContext& context,
                                      std::span<std::byte> workspace) {
  const SkinnyWeightGradients group = *this;
  int tile_count = 0;
  int vector_count = 0;
  for (const Problem& problem : std::span(problems_, std::exchange(problem_count_, 0))) {
    tile_count += problem.count_tiles();
    vector_count += problem.count_output_vectors();
  }
  if (tile_count == 0) return;
  auto* partial_sums = reinterpret_cast<float*>(workspace.data());
  gpu::launch<partial_weight_gradients_kernel<SkinnyWeightGradients>>(
      context, {dim3(tile_count), thread_count}, group, partial_sums);
  gpu::launch<add_weight_gradients_kernel<SkinnyWeightGradients>>(
      context, {dim3(vector_count), thread_count}, group, partial_sums);
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
