// The MLP and the head on a backend with `has_fp8`. Their e4m3 activations reuse the scratch of the
// 16-bit ones.
#pragma once

#include <cstdint>
#include <type_traits>

#include "msgla/model/layout.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// From the quantized z to out = h + MLP(z). `gated` is scratch.
template <class Block, class Fp8Rows, class T>
void run_mlp_in_fp8(const Block& block, const Fp8Rows& z, const Fp8Rows& gated, Rows<T> h,
                    Rows<T> out) {
  using B = std::remove_cvref_t<decltype(block.backend)>;
  const auto get_matrix = [&](const WeightEntry& entry) {
    return entry.get_matrix<typename B::Fp8Matrix>(block.weights).get_blocks();
  };
  block.backend.gemm_fp8(z, get_matrix(block.entries.gate_up), gated, block.make_swiglu());
  block.backend.gemm_fp8(gated, get_matrix(block.entries.down), out, Rows<const T>{h});
}

/// The steps of `block` after its `run_attention`, in place.
template <AnyModelConfig C, Backend B, class Block, class T>
void finish_block_in_fp8(const Block& block, Rows<T> h) {
  const auto layer = block.make_layer_pass();
  const auto norm = block.make_mlp_norm(h);
  const typename B::Fp8Rows z(norm.y.data, h.rows, C::hidden);
  layer.run_output(layer.make_fuse_op(h, h),
                   typename B::template QuantizeRows<C::hidden>{h, z, norm.weight, norm.eps});
  run_mlp_in_fp8(block, z, {block.get_gate_up().data, h.rows, C::model.mlp_width}, h, h);
}

/// logits = h W^T, in fp8 for as many of the first rows as such a GEMM takes. `scratch` has the
/// size of `h`.
template <AnyModelConfig C, Backend B, class T>
void apply_head_in_fp8(B& backend, const WeightEntry& head, const std::byte* weights,
                       Rows<const T> h, Rows<float> logits, T* scratch) {
  const bool is_aligned = C::vocab % 4 == 0 && logits.stride % 4 == 0 &&
                          reinterpret_cast<std::uintptr_t>(logits.data) % 16 == 0;
  Index fp8_count = 0;
  if (h.rows >= B::min_fp8_row_count && is_aligned) {
    fp8_count = h.rows - h.rows % B::Fp8Rows::row_multiple;
    const typename B::Fp8Rows x(scratch, fp8_count, C::hidden);
    backend.run(typename B::template QuantizeRows<C::hidden>{h.slice(0, fp8_count), x});
    backend.gemm_fp8(x, head.get_matrix<typename B::Fp8Matrix>(weights).get_blocks(),
                     logits.slice(0, fp8_count));
  }
  if (fp8_count == h.rows) return;
  multiply(backend, h.slice(fp8_count, h.rows - fp8_count),
           head.get_matrix<typename B::Matrix>(weights),
           logits.slice(fp8_count, h.rows - fp8_count), nullptr);
}

}  // namespace msgla::inline MSGLA_ABI::detail
