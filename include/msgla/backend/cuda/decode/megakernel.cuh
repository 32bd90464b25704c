// One token of one sequence through all decoder blocks, in one persistent kernel. As separate
// kernels, a block is eight dependent launches; here, five rows pass through the exchange buffer.
//
// Each CTA runs the row-wise ops for itself, in shared memory. CTAs that would be idle run the
// attention, the router and the pooling state's update. The critical path is the instructions
// between one row's arrival and the next one's publication, so all else is done before polling.
#pragma once

#include <cooperative_groups.h>

#include <cstddef>
#include <cstdint>

#include "msgla/backend/cuda/decode/params.cuh"
#include "msgla/backend/cuda/decode/weight_buffer.cuh"
#include "msgla/backend/cuda/gla/recurrent.cuh"
#include "msgla/ops/rows.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// Two warps of the last warpgroup are the weights' producers.
inline constexpr int decode_thread_count = skinny_thread_count + warpgroup_size;

template <class Params>
class DecodeCta {
  using Ops = Params::Ops;
  using T = Ops::T;
  using Slice = StateSlice<typename Ops::AttentionParams>;
  using Recurrence = RecurrentCta<typename Ops::AttentionParams>;
  using Consumers = ThreadGroup<skinny_thread_count>;
  static constexpr int D = Ops::hidden;
  static constexpr int DV = Ops::value_dim;
  static constexpr int N = Ops::branch_count;
  static_assert(skinny_thread_count == recurrent_thread_count);

 public:
  /// The two weight buffers follow, and then the mirror of the exchange buffer.
  struct alignas(128) SharedStorage {
    Recurrence::Shared attention;
    GemvPartialSums partial_sums;
    Ops ops[2];  // for even and odd blocks
    WeightBuffer::Barriers barriers[2];
    std::uint8_t prefetch_sink[skinny_thread_count];
  };

  __device__ explicit DecodeCta(const Params& params) : params_(params) {}

  __device__ __forceinline__ void run() {
    params_.exchange.fill_with_sentinel(params_.block_count);
    if (threadIdx.x < 2) shared_.barriers[threadIdx.x].init();
    copy_ops_to_shared();
    cooperative_groups::this_grid().sync();
    const int producer_index = make_warp_uniform(threadIdx.x / warp_size) - skinny_warp_count;
    if (producer_index < 0) {
      allocate_registers<232>();
      run_blocks();
    } else {
      deallocate_registers<40>();
      if (producer_index == 0) produce_weights(first_buffer_, input_, gate_up_);
      if (producer_index == 1) produce_weights(second_buffer_, output_, down_);
    }
  }

 private:
  __device__ __forceinline__ void copy_ops_to_shared() {
    for (int i = threadIdx.x; i < sizeof(Ops) / sizeof(void*); i += decode_thread_count) {
      const Relocation word{static_cast<std::uint16_t>(i), {}};
      word.get_pointer(shared_.ops[0]) = word.get_pointer(shared_.ops[1]) =
          reinterpret_cast<std::byte* const*>(&params_.ops)[i];
    }
    if (threadIdx.x == 0 && params_.mask.bytes != nullptr) {
      *mirror_.to_shared(const_cast<std::uint8_t*>(params_.ops.pool.plan.mask.bytes)) =
          *params_.mask.bytes;
    }
    __syncthreads();
    if (threadIdx.x >= params_.relocations.count) return;
    relocation_ = params_.relocations.entries[threadIdx.x];
    if (relocation_.target != Relocation::Target::exchange) return;
    for (Ops& ops : shared_.ops) {
      relocation_.get_pointer(ops) = mirror_.to_shared(relocation_.get_pointer(ops));
    }
  }

  __device__ __forceinline__ void produce_weights(WeightBuffer& buffer,
                                                  const auto&... gemvs) const {
    for (int block = 0; block < params_.block_count; ++block) {
      (buffer.produce(gemvs, block * params_.weight_stride), ...);
    }
  }

  __device__ __forceinline__ void run_blocks() {
    const auto& attention = shared_.ops[0].attention;
    const Slice slice = Slice::from_cta_index(
        attention, min(get_reverse_cta_index(), params_.attention_cta_count - 1));
    const int attention_branch = &slice.branch - &attention.branch[0];
    const bool runs_attention =
        get_reverse_cta_index() < params_.attention_cta_count && slice.segment.row_count > 0;
    state_index_ = slice.segment.sequence.state_index;
    for (int b = 0; b < N; ++b) {
      active_branch_mask_ |= is_gemm_active(params_.input.gemms[b].segments) ? 1 << b : 0;
    }
    CopyRows<T, D>{params_.residual, get_ops().fuse.out}(Consumers{}, 0);

    for (; block_ < params_.block_count; ++block_) {
      const bool needs_layer_input = input_.is_active() || pool_item_ <= N;
      if (needs_layer_input) run_input_projection();
      if (pool_item_ == N) run_router();
      prepare_next_block();
      if (runs_attention) run_attention(attention_branch, slice);
      if (!needs_layer_input && block_ > 0) poll_residual(block_ - 1);
      const auto routing = poll_router_weights();
      if (output_.is_active()) run_output_projection();
      run_gate_up_projection(routing);
      if (down_.is_active()) run_down_projection();
      if (pool_item_ < N) update_pooling_state(pool_item_);
    }
    if (pool_item_ == 0) CopyRows<T, D>{get_ops().fuse.out, params_.residual}(Consumers{}, 0);
  }

  // An op is copied into registers before its input is polled. One that reads the previous op's
  // result needs no barrier, as each thread reads the columns that it wrote.

  __device__ __forceinline__ void run_input_projection() {
    const auto norm = get_ops().layer_norm;
    const auto normalize_input = [&] {
      if (block_ > 0) poll_residual(block_ - 1);
      Consumers::sync();
      norm(Consumers{}, 0);
    };
    if (!input_.is_active()) return normalize_input();
    const auto& pool = get_ops().pool;
    const int b = input_.get_gemm_index();
    const bool needs_pooling = pool.branch[b].needs_pooling;
    const Segment segment = pool.plan.branch[b].segments[0];
    const auto weights = first_buffer_.consume(input_);
    normalize_input();
    if (needs_pooling) pool.pool_first_row(Consumers{}, b, segment);
    run_gemv(input_, weights,
             needs_pooling ? get_gemv_input() : mirror_.to_shared(params_.ops.pool.x.data));
  }

  /// Thread 0 gets the logits in the mirror, and publishes them from there.
  __device__ __forceinline__ void run_router() const {
    const auto& pool = get_ops().pool;
    pool(Consumers{}, N);
    float* logits = pool.router.logits.data;
    if (threadIdx.x != 0 || logits == nullptr || !pool.plan.mask[0]) return;
    for (int b = 0; b < N; ++b) publish(mirror_.to_global(block_, logits + b), logits[b]);
  }

  /// While the attention runs elsewhere: relocates the next block's ops, and loads into L1 the
  /// small weights and states that are needed until the next such pause.
  __device__ __forceinline__ void prepare_next_block() const {
    const Ops& ops = get_ops();
    std::uint32_t words = prefetch_to_l1<D>(ops.mlp_norm.weight);
    if (output_.is_active()) {
      words ^= prefetch_to_l1<DV>(ops.norm_gate.branch[output_.get_gemm_index()].weight);
    }
#pragma unroll
    for (int b = 0; b < N; ++b) {
      if (ops.fuse.plan.branch[b].scale > 1 && !is_branch_active(b)) {
        words ^= prefetch_to_l1<D>(ops.fuse.branch[b].held[state_index_]);
      }
    }
    if (block_ + 1 < params_.block_count) {
      words ^= prefetch_to_l1<D>(advance(ops.layer_norm.weight, params_.weight_stride));
      const int b = input_.get_gemm_index();
      if (input_.is_active() && ops.pool.plan.branch[b].scale > 1) {
        words ^= prefetch_to_l1<D>(
            advance(ops.pool.branch[b].pending[state_index_], params_.state_stride));
      }
    }
    if (relocation_.target != Relocation::Target::exchange) {
      const Index stride = relocation_.target == Relocation::Target::weights ? params_.weight_stride
                                                                             : params_.state_stride;
      relocation_.get_pointer(shared_.ops[(block_ + 1) % 2]) =
          relocation_.get_pointer(shared_.ops[block_ % 2]) + stride;
    }
    keep_loads(words);
  }

  __device__ __forceinline__ void run_attention(int b, const Slice& first_slice) const {
    const auto& attention = get_ops().attention;
    const Slice slice{attention.branch[b], first_slice.segment, first_slice.head, first_slice.slice,
                      0};
    Recurrence recurrence(attention, slice, shared_.attention);
    recurrence.prefetch_state();
    if (threadIdx.x < attention.key_dim) {  // only to load the gate's weights into L1
      const ColumnAccessor<1> columns{static_cast<int>(threadIdx.x)};
      keep_loads(__float_as_uint(
          slice.branch.gate.load_log_gate(columns, 0, slice.get_key_column(attention)).value[0]));
    }
    recurrence.apply_deferred_updates();
    const auto& projected = params_.input.gemms[b].y;
    mirror_.poll_row(block_, projected.data, projected.cols);
    Consumers::sync();
    recurrence.advance(
        [&](T* output, float value) { publish(mirror_.to_global(block_, output), value); });
  }

  [[nodiscard]] __device__ __forceinline__ auto poll_router_weights() const {
    const auto& fuse = get_ops().fuse;
    if (fuse.logits.data != nullptr && fuse.plan.mask[0]) {
      mirror_.template poll_row<float, 1>(block_, params_.ops.fuse.logits.data, N);
    }
    Consumers::sync();
    return fuse.compute_routing(0);
  }

  __device__ __forceinline__ void run_output_projection() {
    const auto branch = get_ops().norm_gate.branch[output_.get_gemm_index()];
    const auto& global_branch = params_.ops.norm_gate.branch[output_.get_gemm_index()];
    const auto weights = second_buffer_.consume(output_);
    if (branch.gate.data != nullptr) {
      mirror_.poll_row(block_, global_branch.gate.data, branch.o.cols);
    }
    mirror_.poll_row(block_, global_branch.o.data, branch.o.cols);
    Consumers::sync();
    for (int head = threadIdx.x / warp_size; head < branch.head_count; head += skinny_warp_count) {
      params_.ops.norm_gate.run_head(Warp{}, branch, {0, 0, head * DV});
    }
    run_gemv(output_, weights, get_gemv_input());
  }

  __device__ __forceinline__ void run_gate_up_projection(const auto& routing) {
    const auto fuse = get_ops().fuse;
    const auto norm = get_ops().mlp_norm;
    const auto fuse_branches = [&] {
      mirror_.poll_row(block_, params_.output.gemms[0].y.data, N * D,
                       [&](int index) { return is_branch_active(index / D); });
      Consumers::sync();
      fuse.accumulate(Consumers{}, 0, routing);
    };
    if (!gate_up_.is_active()) return fuse_branches(), Consumers::sync();
    const auto weights = first_buffer_.consume(gate_up_);
    fuse_branches();
    norm(Consumers{}, 0);
    run_gemv(gate_up_, weights, get_gemv_input(), params_.gate_up.epilogue);
  }

  __device__ __forceinline__ void run_down_projection() {
    const auto& gemm = down_.get_args();
    const auto weights = second_buffer_.consume(down_);
    mirror_.poll_row(block_, gemm.x.data, gemm.x.cols);
    run_gemv(down_, weights, get_gemv_input(),
             ResidualEpilogue<T>{{mirror_.to_shared(gemm.y.data), 1, D}});
  }

  /// Once a block's output is published, every reader of the old state is done.
  __device__ __forceinline__ void update_pooling_state(int b) const {
    poll_residual(block_);
    Consumers::sync();
    get_ops().pool(Consumers{}, b);
    get_ops().store_held_rows(Consumers{}, b);
  }

  template <Epilogue E = IdentityEpilogue>
  __device__ __forceinline__ void run_gemv(const auto& gemv, const auto& weights, const T* x,
                                           const E& epilogue = {}) const {
    T* y = params_.exchange.get_row(block_, gemv.get_args().y.data);
    Consumers::sync();
    gemv.multiply(weights, x, y, epilogue, shared_.partial_sums);
  }

  __device__ __forceinline__ void poll_residual(int block) const {
    mirror_.poll_row(block, params_.down.gemms[0].y.data, D);
  }

  /// Keeps the compiler from eliminating the loads that gave `word`.
  __device__ __forceinline__ void keep_loads(std::uint32_t word) const {
    shared_.prefetch_sink[threadIdx.x] = static_cast<std::uint8_t>(word);
  }

  __device__ __forceinline__ static const float* advance(const float* values, Index byte_count) {
    return reinterpret_cast<const float*>(reinterpret_cast<const std::byte*>(values) + byte_count);
  }

  /// Loads a word of each 32-byte sector, and returns their XOR.
  template <int Count>
  __device__ __forceinline__ static std::uint32_t prefetch_to_l1(const float* values) {
    std::uint32_t words = 0;
#pragma unroll
    for (int first = 0; first < Count; first += 8 * Consumers::size()) {
      const int i = first + 8 * Consumers::rank();
      if (i < Count && values != nullptr) words ^= __float_as_uint(values[i]);
    }
    return words;
  }

  /// Index 2 is the end of the second buffer.
  [[nodiscard]] __device__ T* get_weight_buffer(int index) const {
    auto* buffer = reinterpret_cast<std::byte*>(&shared_ + 1);
    for (int i = 0; i < index; ++i) buffer += params_.weight_buffer_bytes[i];
    return reinterpret_cast<T*>(buffer);
  }

  [[nodiscard]] __device__ T* get_gemv_input() const { return reinterpret_cast<T*>(mirror_.data); }
  [[nodiscard]] __device__ const Ops& get_ops() const { return shared_.ops[block_ % 2]; }
  [[nodiscard]] __device__ bool is_branch_active(int b) const {
    return (active_branch_mask_ >> b & 1) != 0;
  }

  /// The last CTAs have the least work in the other GEMVs.
  __device__ static int get_reverse_cta_index() { return gridDim.x - 1 - blockIdx.x; }

  const Params& params_;
  SharedStorage& shared_ = *get_dynamic_shared<SharedStorage>();
  const ExchangeMirror<Consumers> mirror_{params_.exchange,
                                          reinterpret_cast<std::byte*>(get_weight_buffer(2))};
  const Params::InputGemv input_{params_.input, get_weight_buffer(0), static_cast<int>(blockIdx.x)};
  const Params::OutputGemv output_{params_.output, get_weight_buffer(1),
                                   static_cast<int>(blockIdx.x)};
  const Params::GateUpGemv gate_up_{params_.gate_up, get_weight_buffer(0),
                                    static_cast<int>(blockIdx.x)};
  const Params::DownGemv down_{params_.down, get_weight_buffer(1), get_reverse_cta_index()};
  WeightBuffer first_buffer_{shared_.barriers[0]};
  WeightBuffer second_buffer_{shared_.barriers[1]};
  /// The item of the pool op that this CTA runs, if it is at most N.
  const int pool_item_ =
      (get_reverse_cta_index() + gridDim.x - params_.attention_cta_count) % gridDim.x;
  Relocation relocation_{0, Relocation::Target::exchange};  // this thread's
  unsigned block_ = 0;
  int state_index_ = 0;
  int active_branch_mask_ = 0;
};

template <class Params>
__global__ void __launch_bounds__(decode_thread_count, 1)
    decode_megakernel(const __grid_constant__ Params params) {
  DecodeCta<Params>(params).run();
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
