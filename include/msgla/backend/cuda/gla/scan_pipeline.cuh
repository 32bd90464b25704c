// The scan's pipeline of chunks in shared memory, and the two producer warps that fill it and write
// its outputs.
#pragma once

#include <concepts>
#include <cstddef>
#include <cuda/std/array>

#include "msgla/backend/cuda/arch/pipeline.cuh"
#include "msgla/backend/cuda/gla/params.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// What a scan does besides advancing the state.
template <bool WritesOutputs, bool SavesSnapshots, bool IsReversed>
struct Pass {
  static constexpr bool writes_outputs = WritesOutputs;    // if not, it computes the SplitStates
  static constexpr bool saves_snapshots = SavesSnapshots;  // of the state before each chunk
  static constexpr bool is_reversed = IsReversed;          // the gradient: V is dO, and O is dV
  using SplitStatePass = Pass<false, false, IsReversed>;
};

using InferencePass = Pass<true, false, false>;
using TrainingPass = Pass<true, true, false>;
using GradientPass = Pass<true, true, true>;

template <class P>
concept ScanPass = std::same_as<P, Pass<P::writes_outputs, P::saves_snapshots, P::is_reversed>>;

inline constexpr int producer_thread_count = 2 * warp_size;
inline constexpr int scan_thread_count = warpgroup_size + producer_thread_count;

template <Number T, int BlockK>
struct ScanStage {
  static constexpr int stride = block_v + 8;  // spreads a column over all banks

  ChunkOperands<T, BlockK> operands;
  // V, overwritten by O. The barriers take the last row's padding, so that two stages of 128 keys
  // fit the 99 KB of sm_86, sm_89 and sm_120 exactly.
  T values[chunk_size * stride - 2 * sizeof(Barrier) / sizeof(T)];
  Barrier full_barrier;
  Barrier empty_barrier;
};

static_assert(2 * sizeof(ScanStage<__nv_bfloat16, 128>) <= 99 * std::size_t{1024});

struct ChunkRange {
  int first;  // in scan order
  int count;
  int segment_chunk_count;

  template <ScanPass P>
  [[nodiscard]] __device__ int get_chunk(int i) const {
    return P::is_reversed ? segment_chunk_count - 1 - first - i : first + i;
  }
};

/// Moves a slice's part of a chunk between global memory, a stage and registers. Each of
/// `ThreadCount` threads has the same vectors of every chunk.
template <class Params, int ThreadCount>
class StageCopier {
  using T = Params::T;
  using Stage = ScanStage<T, Params::block_k>;
  static constexpr int values_per_vector = 16 / sizeof(T);
  static constexpr int threads_per_row = block_v / values_per_vector;
  static constexpr int rows_per_step = ThreadCount / threads_per_row;
  static constexpr int vector_count = chunk_size / rows_per_step;
  static constexpr bool is_aligned = Params::is_aligned;
  using Vector = Packed<T, values_per_vector>;

 public:
  using Vectors = ::cuda::std::array<Vector, vector_count>;

  __device__ StageCopier(const Params& params, const StateSlice<Params>& slice)
      : params_(params), slice_(slice) {}

  /// Within the slice.
  __device__ static int get_column() { return threadIdx.x % threads_per_row * values_per_vector; }

  /// Starts copying the operands that `P` reads.
  template <ScanPass P>
  __device__ __forceinline__ void load_operands(Stage& stage, int chunk) const {
    using Operands = ChunkOperands<T, Params::block_k>;
    constexpr int first = !P::writes_outputs && P::is_reversed ? offsetof(Operands, decay) : 0;
    constexpr int end = P::writes_outputs ? sizeof(Operands)
                        : P::is_reversed  ? offsetof(Operands, scores)
                                          : offsetof(Operands, queries);
    stage.full_barrier.template copy_bulk<ThreadCount>(
        reinterpret_cast<std::byte*>(&stage.operands) + first,
        reinterpret_cast<const std::byte*>(params_.chunk_operands + slice_.first_chunk_index +
                                           chunk) +
            first,
        end - first, threadIdx.x % ThreadCount);
  }

  /// Starts copying V.
  __device__ __forceinline__ void load_values(Stage& stage, int chunk) const {
    for_each_vector(slice_.branch.v, chunk, [&](int i, const T* global, int count) {
      cp_async_partial<is_aligned>(locate(stage, i), global, count);
    });
  }

  /// Writes the outputs in `stage`, or adds them to those of the earlier key blocks.
  __device__ __forceinline__ void store_outputs(Stage& stage, int chunk) const {
    if (params_.get_write_mode() == WriteMode::assign) {
      for_each_vector(slice_.branch.out, chunk, [&](int i, T* global, int count) {
        Vector::load(locate(stage, i)).template store_partial<is_aligned>(global, count);
      });
    } else {
      for_each_vector(slice_.branch.out, chunk, [&](int i, T* global, int count) {
        const Vector addend = Vector::template load_partial<is_aligned>(global, count);
        Vector::pack(Vector::load(locate(stage, i)).unpack() + addend.unpack())
            .template store_partial<is_aligned>(global, count);
      });
    }
  }

  __device__ __forceinline__ static Vectors read(Stage& stage) {
    Vectors vectors;
#pragma unroll
    for (int i = 0; i < vector_count; ++i) vectors[i] = Vector::load(locate(stage, i));
    return vectors;
  }

  /// Values outside the segment are 0.
  [[nodiscard]] __device__ __forceinline__ Vectors read(Rows<const T> rows, int chunk) const {
    Vectors vectors;
    for_each_vector(rows, chunk, [&](int i, const T* global, int count) {
      vectors[i] = Vector::template load_partial<is_aligned>(global, count);
    });
    return vectors;
  }

  __device__ __forceinline__ void write(Rows<T> rows, int chunk, const Vectors& vectors) const {
    for_each_vector(rows, chunk, [&](int i, T* global, int count) {
      vectors[i].template store_partial<is_aligned>(global, count);
    });
  }

 private:
  __device__ static int get_position(int i) {
    return i * rows_per_step + threadIdx.x % ThreadCount / threads_per_row;
  }

  __device__ __forceinline__ static T* locate(Stage& stage, int i) {
    return stage.values + get_position(i) * Stage::stride + get_column();
  }

  /// Calls visit(i, global, count), where `count` values of vector `i` are in bounds.
  template <class U, class Visit>
  __device__ __forceinline__ void for_each_vector(Rows<U> rows, int chunk, Visit visit) const {
    const int count = params_.value_dim - slice_.slice * block_v - get_column();
    const int first_row = chunk * chunk_size + get_chunk_row(get_position(0));
    const int row_count = slice_.segment.row_count - first_row;
    U* first = rows[slice_.segment.first_row + first_row] +
               (slice_.get_value_column(params_) + get_column());
#pragma unroll
    for (int i = 0; i < vector_count; ++i) {
      const int row = get_chunk_row(i * rows_per_step);  // it permutes bits, so it is additive
      visit(i, first + row * rows.stride, row < row_count ? count : 0);
    }
  }

  const Params& params_;
  const StateSlice<Params>& slice_;
};

/// The loop of the producer warps.
template <ScanPass P, class Params>
__device__ __forceinline__ void produce_stages(const Params& params,
                                               const StateSlice<Params>& slice, ChunkRange range,
                                               int stage_count) {
  const StageCopier<Params, producer_thread_count> copier(params, slice);
  PipelineState pipeline{stage_count};
  for (int i = 0; i < range.count + stage_count; ++i, pipeline.advance()) {
    auto& stage =
        get_dynamic_shared<ScanStage<typename Params::T, Params::block_k>>()[pipeline.index];
    if (pipeline.phase > 0) stage.empty_barrier.wait(pipeline.phase - 1);
    if (i < range.count) copier.template load_operands<P>(stage, range.get_chunk<P>(i));
    if (P::writes_outputs && pipeline.phase > 0) {
      copier.store_outputs(stage, range.get_chunk<P>(i - stage_count));
    }
    if (i < range.count) copier.load_values(stage, range.get_chunk<P>(i));
    if (i < range.count) stage.full_barrier.arrive_after_copies();
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
