// Attention row by row, for decoding. A CTA keeps a slice of the state in registers, so the state
// is read once for any row count, and written only if its buffer of deferred updates is full.
#pragma once

#include "msgla/backend/cuda/arch/pipeline.cuh"
#include "msgla/backend/cuda/gla/params.cuh"
#include "msgla/backend/cuda/runtime/launch.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

inline constexpr int recurrent_thread_count = 256;

template <class Params>
class RecurrentCta {
  using T = Params::T;
  static constexpr int threads_per_row = block_v / 4;
  static constexpr int keys_per_thread = Params::block_k * threads_per_row / recurrent_thread_count;
  static constexpr int warp_count = recurrent_thread_count / warp_size;
  static constexpr int current_step = DeferredUpdates::max_step_count;

  struct Step {
    float decay[Params::block_k];
    float k[Params::block_k];
    float v[block_v];
  };

 public:
  struct alignas(16) Shared {
    Step steps[current_step + 1];  // the deferred updates, then the current row
    float q[Params::block_k];
    float partial_sums[warp_count][block_v];
  };

  __device__ RecurrentCta(const Params& params, const StateSlice<Params>& slice, Shared& shared)
      : params_(params), slice_(slice), shared_(shared) {}

  /// Starts loading the state. It does not depend on the call's inputs.
  __device__ __forceinline__ void prefetch_state() {
    deferred_count_ = slice_.get_deferred_count(params_, 0);
    for_each_state_vector([](FloatVector<4>& values, const float* address, int count) {
      values = load(address, count);
    });
    if (has_deferred_updates()) prefetch_deferred_updates();
  }

  /// Synchronizes the CTA, and applies the deferred updates that remain.
  __device__ __forceinline__ void apply_deferred_updates() {
    cp_async_wait();
    ThreadGroup<recurrent_thread_count>::sync();
#pragma unroll 1
    for (; applied_count_ < deferred_count_; ++applied_count_) apply_step(applied_count_);
  }

  /// Applies the segment's rows, and stores the state. store(T*, float) writes each output.
  __device__ __forceinline__ void advance(auto store) {
    const Segment& segment = slice_.segment;
    for (int i = 0; i < segment.row_count; ++i) {
      load_row(segment.first_row + i);
      apply_deferred_updates();
      apply_step(current_step);
      write_output(segment.first_row + i, store);
    }

    const bool defers =
        has_deferred_updates() && segment.row_count == 1 && deferred_count_ < current_step;
    if (defers) {
      defer_update(deferred_count_);
    } else {
      for_each_state_vector([](const FloatVector<4>& values, float* address, int count) {
        Packed<float, 4>::pack(values).template store_partial<Params::is_aligned>(address, count);
      });
    }
    if (thread_index_ < block_v) {
      slice_.set_deferred_count(params_, thread_index_, defers ? deferred_count_ + 1 : 0);
    }
  }

 private:
  /// Bypasses L1, as load_segment_early does.
  __device__ __forceinline__ static FloatVector<4> load(const float* source, int count) {
    FloatVector<4> values = 0.0F;
    if constexpr (Params::is_aligned) {
      if (count > 0) {
        values = bit_cast<FloatVector<4>>(__ldcg(reinterpret_cast<const float4*>(source)));
      }
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) values.value[i] = i < count ? __ldcg(source + i) : 0.0F;
    }
    return values;
  }

  [[nodiscard]] __device__ bool has_deferred_updates() const {
    return slice_.branch.deferred_updates.data != nullptr;
  }
  [[nodiscard]] __device__ int get_key(int i) const {
    return thread_index_ / threads_per_row * keys_per_thread + i;
  }
  [[nodiscard]] __device__ int get_column() const { return thread_index_ % threads_per_row * 4; }

  template <class Visit>
  __device__ __forceinline__ void for_each_state_vector(Visit visit) {
    const Rows<float> state = slice_.get_state(params_);
    const int column_count = static_cast<int>(state.cols) - get_column();
    float* address = state[get_key(0)] + get_column();
    asm volatile("" : "+l"(address));  // keeps the addresses from staying in registers
#pragma unroll
    for (int i = 0; i < keys_per_thread; ++i, address += state.stride) {
      visit(state_[i], address, get_key(i) < state.rows ? column_count : 0);
    }
  }

  /// Calls visit(shared, global, count) on this thread's four values of deferred update `step`.
  template <class Visit>
  __device__ __forceinline__ void visit_update(int step, int shared_step, Visit visit) const {
    const DeferredUpdates deferred_updates = slice_.get_deferred_updates(params_);
    const int index = 4 * thread_index_;
    float* shared = reinterpret_cast<float*>(&shared_.steps[shared_step]) + index;
    if (index < 2 * Params::block_k) {
      const int key = params_.first_key + index % Params::block_k;
      float* global =
          index < Params::block_k ? deferred_updates.get_decay(step) : deferred_updates.get_k(step);
      visit(shared, global + key, params_.key_dim - key);
    } else if (index < 2 * Params::block_k + block_v) {
      const int channel = slice_.slice * block_v + index - 2 * Params::block_k;
      visit(shared, deferred_updates.get_v(step) + channel, params_.value_dim - channel);
    }
  }

  /// Loads all steps, used or not: waiting for their count would take longer.
  __device__ __forceinline__ void prefetch_deferred_updates() const {
#pragma unroll
    for (int step = 0; step < current_step; ++step) {
      visit_update(step, step, [](float* shared, const float* global, int count) {
        if constexpr (Params::is_aligned) {
          cp_async(shared, global + min(count - 4, 0), count > 0);
        } else {
          ColumnAccessor<4>{0}.store(shared, load(global, count));
        }
      });
    }
    cp_async_commit();
  }

  /// All slices of a head write the same decay and k.
  __device__ __forceinline__ void defer_update(int step) const {
    visit_update(step, current_step, [](const float* shared, float* global, int count) {
      Packed<float, 4>::load(shared).template store_partial<Params::is_aligned>(global, count);
    });
  }

  __device__ __forceinline__ void load_row(int row) const {
    const auto& branch = slice_.branch;
    const int channel = recurrent_thread_count - 1 - thread_index_;
    const bool has_channel = channel < min(params_.value_dim - slice_.slice * block_v, block_v);
    const float v =
        has_channel ? static_cast<float>(branch.v[row][slice_.get_value_column(params_) + channel])
                    : 0.0F;
    float3 key_values{};  // decay, k, q
    if (thread_index_ < params_.get_key_count()) {
      const ColumnAccessor<1> columns{thread_index_};
      const int first = slice_.get_key_column(params_);
      key_values = {branch.gate.load_decay(columns, row, first).value[0],
                    columns.load(branch.k[row] + first).value[0],
                    columns.load(branch.q[row] + first).value[0]};
    }
    Step& step = shared_.steps[current_step];
    if (channel < block_v) step.v[channel] = v;
    if (thread_index_ >= Params::block_k) return;
    step.decay[thread_index_] = key_values.x;
    step.k[thread_index_] = key_values.y;
    shared_.q[thread_index_] = key_values.z;
  }

  __device__ __forceinline__ void apply_step(int step_index) {
    const Step& step = shared_.steps[step_index];
    const FloatVector<4> values = ColumnAccessor<4>{get_column()}.load(step.v);
    const auto decay = load_thread_keys(step.decay);
    const auto k = load_thread_keys(step.k);
#pragma unroll
    for (int i = 0; i < keys_per_thread; ++i) {
      state_[i] = fma(state_[i], decay.value[i], values * k.value[i]);
    }
  }

  __device__ __forceinline__ void write_output(int row, auto store) const {
    const auto q = load_thread_keys(shared_.q);
    FloatVector<4> sum = 0.0F;
#pragma unroll
    for (int i = 0; i < keys_per_thread; ++i) sum = fma(state_[i], q.value[i], sum);
    sum = FloatVector<4>::map(
        [](float x) { return x + __shfl_xor_sync(full_warp_mask, x, threads_per_row); }, sum);
    if (Warp::rank() < threads_per_row) {
      ColumnAccessor<4>{get_column()}.store(shared_.partial_sums[thread_index_ / warp_size], sum);
    }
    ThreadGroup<recurrent_thread_count>::sync();

    if (thread_index_ >= slice_.get_state(params_).cols) return;
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < warp_count; ++warp) {
      total += shared_.partial_sums[warp][thread_index_];
    }
    T& out = slice_.branch.out[row][slice_.get_value_column(params_) + thread_index_];
    const float addend =
        params_.get_write_mode() == WriteMode::add ? static_cast<float>(out) : 0.0F;
    store(&out, fmaf(total, params_.scale, addend));
  }

  [[nodiscard]] __device__ __forceinline__ FloatVector<keys_per_thread> load_thread_keys(
      const float* by_key) const {
    return ColumnAccessor<keys_per_thread>{get_key(0)}.load(by_key);
  }

  const Params& params_;
  const StateSlice<Params>& slice_;
  Shared& shared_;
  const int thread_index_ = threadIdx.x;
  int deferred_count_;
  int applied_count_ = 0;
  FloatVector<4> state_[keys_per_thread];
};

template <class Params>
__global__ void __launch_bounds__(recurrent_thread_count, Params::block_k <= 128 ? 4 : 2)
    recurrent_kernel(const __grid_constant__ Params params) {
  __shared__ typename RecurrentCta<Params>::Shared shared;
  if (!params.can_read_early) sync_and_launch_dependents();
  const auto slice = StateSlice<Params>::from_cta_index(params, blockIdx.x);
  if (slice.segment.row_count == 0) {
    sync_before_early_exit();
    return;
  }
  RecurrentCta<Params> cta(params, slice, shared);
  cta.prefetch_state();
  if (params.can_read_early) sync_and_launch_dependents();
  cta.advance([]<class T>(T* destination, float value) { *destination = static_cast<T>(value); });
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
