// The parameters of the decode megakernel: a block's ops, with their rows in the exchange buffer.
#pragma once

#include <algorithm>
#include <cstdint>

#include "msgla/backend/cuda/decode/gemv.cuh"
#include "msgla/backend/cuda/decode/relocations.cuh"
#include "msgla/ops/block_ops.hpp"

namespace msgla::inline MSGLA_ABI::detail::gpu {

/// Moves every activation into `exchange`. Its first row is published only for the down
/// projection; in a CTA's mirror, it holds the input of each GEMV in turn.
template <class Gemm, int D, int DK, int DV, int MaxHeads, int Mlp, int N, Pooling P>
void assign_exchange_rows(BlockOps<Gemm, D, DK, DV, MaxHeads, Mlp, N, P>& ops,
                          ExchangeBuffer& exchange) {
  using T = Gemm::Input;
  T* gemv_input = exchange.allocate<T>(std::max({D, MaxHeads * DV, Mlp}));
  ops.down_projection.x.data = ops.gate_up_projection.y.data = ops.mlp_norm.y.data = gemv_input;
  ops.pool.x.data = ops.layer_norm.y.data = exchange.allocate<T>(D);  // never published
  T* branch_outputs = exchange.allocate<T>(N * D);
  for (int b = 0; b < N; ++b) {
    auto& attention = ops.attention.branch[b];
    auto& norm_gate = ops.norm_gate.branch[b];
    Rows<T>& projected = ops.input_projections[b].y;
    T* row = exchange.allocate<T>(projected.cols);
    for (Rows<const T>* slice :
         {&attention.q, &attention.k, &attention.v, &attention.gate.latent, &norm_gate.gate}) {
      if (slice->data != nullptr) slice->data = row + (slice->data - projected.data);
    }
    projected.data = row;
    norm_gate.o.data = attention.out.data = exchange.allocate<T>(attention.out.cols);
    ops.pool.branch[b].pooled.data = norm_gate.out.data = gemv_input;
    ops.fuse.branch[b].y.data = ops.output_projections[b].y.data = branch_outputs + b * D;
  }
  if (ops.fuse.logits.data != nullptr) {
    ops.fuse.logits.data = ops.pool.router.logits.data = exchange.allocate<float>(N);
  }
  ops.fuse.out.data = ops.down_projection.y.data = exchange.allocate<T>(D);
  ops.layer_norm.x = ops.mlp_norm.x = ops.fuse.base = ops.fuse.out;
  if (Mask& mask = ops.pool.plan.mask; mask.bytes != nullptr) {  // only ever in the mirror
    mask.bytes = exchange.allocate<std::uint8_t>(1);
    ops.layer_norm.mask = ops.mlp_norm.mask = ops.fuse.plan.mask = mask;
  }
}

/// The ops other than GEMVs. Each CTA has copies in shared memory, whose pointers it relocates.
template <Number Scalar, int Hidden, int DV, int N, Pooling P, class GlaParamsType>
struct DecodeOps {
  using T = Scalar;
  using AttentionParams = GlaParamsType;
  static constexpr int hidden = Hidden;
  static constexpr int value_dim = DV;
  static constexpr int branch_count = N;

  RmsNorm<T, Hidden> layer_norm;
  Pool<T, Hidden, N, P> pool;
  AttentionParams attention;
  NormGate<T, DV, N> norm_gate;
  Fuse<T, Hidden, N> fuse;
  RmsNorm<T, Hidden> mlp_norm;
  StoreHeldRows<T, Hidden, N> store_held_rows;
};

template <class OpsType, class Gemm, int MaxValueCount, int Mlp>
struct DecodeParams {
  using Ops = OpsType;
  using T = Ops::T;
  using BranchParams = SkinnyGemmParams<Gemm, Ops::branch_count, IdentityEpilogue>;
  using InputGemv = Gemv<BranchParams, Ops::hidden>;
  using OutputGemv = Gemv<BranchParams, MaxValueCount>;
  using GateUpGemv = Gemv<SkinnyGemmParams<Gemm, 1, SwigluEpilogue<T, Mlp>>, Ops::hidden>;
  using DownGemv = Gemv<SkinnyGemmParams<Gemm, 1, ResidualEpilogue<T>>, Mlp>;
  static constexpr int max_relocation_count = skinny_thread_count;

  Ops ops;
  BranchParams input, output;
  GateUpGemv::Params gate_up;
  DownGemv::Params down;
  Relocations<max_relocation_count> relocations;
  ExchangeBuffer exchange;
  Rows<T> residual;  // the first block's input, and then the last one's output
  Mask mask;
  int block_count;
  int attention_cta_count;
  Index weight_stride;  // from block to block, in bytes
  Index state_stride;

  /// `input` and `gate_up` alternate in weight buffer 0, and `output` and `down` in buffer 1.
  int weight_buffer_bytes[2] = {max(input.get_weight_bytes(), gate_up.get_weight_bytes()),
                                max(output.get_weight_bytes(), down.get_weight_bytes())};
};

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
