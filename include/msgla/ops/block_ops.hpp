// The ops of a decoder block as data, for a backend that runs all blocks in one kernel.
#pragma once

#include <cstddef>
#include <span>

#include "msgla/ops/backend.hpp"
#include "msgla/ops/fuse.hpp"
#include "msgla/ops/pool.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// The first block's ops for one token. Each later block's weights and state directly follow those
/// of the block before it. `backend.try_run_blocks(ops)` returns false, with no effect, if it
/// cannot implement them.
template <class Gemm, int D, int DK, int DV, int MaxHeads, int Mlp, int N, Pooling P>
struct BlockOps {
  using T = Gemm::Input;

  RmsNorm<T, D> layer_norm;
  Pool<T, D, N, P> pool;
  GemmGroup<Gemm, N> input_projections;
  Attention<T, DK, DV, LowRankGate<T>, N> attention;
  NormGate<T, DV, N> norm_gate;
  GemmGroup<Gemm, N> output_projections;
  Fuse<T, D, N> fuse;
  RmsNorm<T, D> mlp_norm;
  Gemm gate_up_projection;  // with a SwigluEpilogue
  Gemm down_projection;     // with a ResidualEpilogue, in place

  int block_count;
  std::span<const std::byte> weights;  // of the first block
  std::span<const std::byte> state;    // of the first block, in the first state of the pool
};

}  // namespace msgla::inline MSGLA_ABI::detail
