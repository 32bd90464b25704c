// The forward and backward pass of the MLP on a backend with `has_fp8`.
#pragma once

#include <cstddef>

#include "msgla/model/block.hpp"
#include "msgla/train/weight_gradients.hpp"

namespace msgla::inline MSGLA_ABI::detail {

template <AnyModelConfig C, TrainingBackend B>
struct Fp8Mlp {
  explicit Fp8Mlp(int /*max_token_count*/) {}
};

/// Owns the e4m3 operands, which all blocks reuse. Only z and gate | up are saved, in 16 bits.
template <AnyModelConfig C, TrainingBackend B>
  requires B::has_fp8
class Fp8Mlp<C, B> {
  using T = B::Scalar;
  using Fp8Rows = B::Fp8Rows;
  using Fp8Blocks = B::Fp8Blocks;
  using Block = BlockPass<C, Training<B>, Chunkwise<>>;
  static constexpr int D = C::hidden;
  static constexpr int F = C::model.mlp_width;

 public:
  explicit Fp8Mlp(int max_token_count) : padded_count_(round_up(max_token_count, fp8_multiple)) {}

  /// As `block(in, h, out)`.
  void run_block(const Block& block, Rows<const T> in, Rows<T> h, Rows<T> out) {
    const auto layer = block.make_layer_pass();
    const Fp8Rows z(narrow_.data(), h.rows, D);
    block.run_attention(in);
    layer.run_output(layer.make_fuse_op(h, in),
                     chain_ops(block.make_mlp_norm(h),
                               typename B::template QuantizeRows<D>{block.get_normalized(), z}));
    run_mlp_in_fp8(block, z, Fp8Rows(wide_.data(), h.rows, F), h, out);
  }

  /// From `d_out` to `dz`, the gradient of the MLP's input. It adds to the weights' gradients.
  void backward(const Block& block, const WeightGradients<B>& weight_gradients, Rows<const T> d_out,
                Rows<T> dz) {
    Training<B>& backend = block.backend;
    const Index token_count = d_out.rows;
    const Index padded_count = round_up(token_count, fp8_multiple);
    const Fp8Rows d_rows(narrow_.data(), token_count, D);
    const Fp8Rows d_transposed(d_transposed_.data(), D, padded_count);
    const Fp8Blocks z_transposed(z_transposed_.data(), D, padded_count);
    const Fp8Blocks gated_transposed(gated_transposed_.data(), F, padded_count);
    const Fp8Rows d_gate_up(wide_.data(), token_count, 2 * F);
    const Fp8Rows d_gate_up_transposed(wide_transposed_.data(), 2 * F, padded_count);
    const Rows<T> d_gated{d_gated_.data(), token_count, F};

    const auto compute_input_gradient = [&](const WeightEntry& entry, const Fp8Rows& dy,
                                            Rows<T> dx) {
      const Fp8Blocks weight_transposed(weight_transposed_.data(), entry.cols, entry.rows);
      backend.quantize(block.get_matrix(entry).get_rows(), weight_transposed);
      backend.gemm_fp8(dy, weight_transposed, dx);
    };

    backend.quantize(d_out, {d_rows, d_transposed});
    compute_input_gradient(block.entries.down, d_rows, d_gated);
    backend.quantize_swiglu_gradients(block.get_gate(), block.get_up(), d_gated, d_gate_up,
                                      d_gate_up_transposed, gated_transposed);
    compute_input_gradient(block.entries.gate_up, d_gate_up, dz);
    backend.quantize(block.get_normalized(), z_transposed);
    // Each has few tiles, so together they occupy the SMs better.
    backend.accumulate_weight_gradient_fp8(d_transposed, gated_transposed,
                                           weight_gradients.gradients[block.entries.down],
                                           LaunchPolicy::async);
    backend.accumulate_weight_gradient_fp8(d_gate_up_transposed, z_transposed,
                                           weight_gradients.gradients[block.entries.gate_up],
                                           LaunchPolicy::in_order);
    backend.join();
  }

 private:
  using Bytes = BufferOn<B, std::byte>;

  Index padded_count_;
  Bytes narrow_{Fp8Rows::get_bytes(padded_count_, D)};  // z, or d_out
  Bytes d_transposed_{narrow_.size()};
  Bytes z_transposed_{Fp8Blocks::get_bytes(D, padded_count_)};
  Bytes wide_{
      Fp8Rows::get_bytes(padded_count_, 2 * F)};  // SwiGLU's output, or the gradient of its input
  Bytes wide_transposed_{wide_.size()};
  Bytes gated_transposed_{Fp8Blocks::get_bytes(F, padded_count_)};
  Bytes weight_transposed_{Fp8Blocks::get_bytes(D, 2 * F)};
  BufferOn<B> d_gated_{static_cast<std::size_t>(padded_count_) * F};
};

}  // namespace msgla::inline MSGLA_ABI::detail
