// The constexpr layouts of a model's weights and scratch.
#pragma once

#include <cstddef>
#include <string>

#include "msgla/layer/layout.hpp"
#include "msgla/layer/weights.hpp"
#include "msgla/model/projections.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// The MLP's gate and up projections are one GEMM; `up` starts at this column.
template <AnyModelConfig C>
inline constexpr int up_column = SwigluEpilogue<float, C::model.mlp_width>::pair_offset;

/// The rows that the output of a GEMM needs: in fp8, it writes a multiple of 4.
template <Backend B>
constexpr int get_padded_row_count(int row_count) {
  return B::has_fp8 ? round_up(row_count, 4) : row_count;
}

/// The layout of the MLP's and the head's weights.
template <Backend B>
inline constexpr StorageLayout fp8_or_packed =
    B::has_fp8 ? StorageLayout::packed_fp8 : StorageLayout::packed;

template <AnyModelConfig C, Backend B>
struct BlockWeightLayout {
  static_assert(!B::has_fp8 ||
                    (C::hidden % fp8_multiple == 0 && C::model.mlp_width % fp8_multiple == 0),
                "msgla: fp8 needs Hidden and Mlp widths that are multiples of 128");

  WeightEntry layer_norm;
  LayerWeightLayout<typename C::LayerConfig> layer;
  WeightEntry mlp_norm;
  WeightEntry gate_up;
  WeightEntry down;
  std::size_t bytes;

  constexpr explicit BlockWeightLayout(WeightArena<B> arena)
      : layer_norm(arena.allocate_entry(StorageLayout::row_major, C::hidden)),
        layer(arena),
        mlp_norm(arena.allocate_entry(StorageLayout::row_major, C::hidden)),
        gate_up(arena.allocate_entry(fp8_or_packed<B>, 2 * up_column<C>, C::hidden)),
        down(arena.allocate_entry(fp8_or_packed<B>, C::hidden, C::model.mlp_width)),
        bytes(arena.bytes()) {}

  void register_in(const TensorRegistry& block) const {
    block.add(layer_norm, "attn_norm.weight", TensorRole::norm);
    register_tensors(layer, block.get_scope("attn"));
    block.add(mlp_norm, "mlp_norm.weight", TensorRole::norm);
    block.add(
        gate_up,
        {{make_tensor_info("mlp.gate_proj.weight", {C::model.mlp_width, C::hidden}), 0},
         {make_tensor_info("mlp.up_proj.weight", {C::model.mlp_width, C::hidden}), up_column<C>}});
    block.add(down, "mlp.down_proj.weight");
  }
};

template <AnyModelConfig C, Backend B>
struct WeightLayout<C, B> {
  BlockWeightLayout<C, B> block;  // offsets within one block's weights
  Region<std::byte> blocks;
  WeightEntry norm;
  WeightEntry embeddings;
  WeightEntry head;
  [[no_unique_address]] InputProjectionLayout<C, B> input_projection;
  [[no_unique_address]] OutputProjectionLayout<C, B> output_projection;
  std::size_t bytes;

  constexpr explicit WeightLayout(WeightArena<B> arena)
      : block(WeightArena<B>{}),
        blocks(arena.template allocate<std::byte>(C::depth, block.bytes)),
        norm(arena.allocate_entry(StorageLayout::row_major, C::hidden)),
        embeddings(arena.allocate_entry(
            C::model.has_tied_embeddings ? fp8_or_packed<B> : StorageLayout::packed, C::vocab,
            C::hidden)),
        head(C::model.has_tied_embeddings
                 ? embeddings
                 : arena.allocate_entry(fp8_or_packed<B>, C::vocab, C::hidden)),
        input_projection(arena),
        output_projection(arena),
        bytes(arena.bytes()) {}

  [[nodiscard]] constexpr std::size_t get_block_offset(int index) const {
    return blocks.offset + to_size(index) * block.bytes;
  }

  void register_in(const TensorRegistry& model) const {
    if (C::vocab > 0) model.add(embeddings, "model.embeddings.weight");
    for (int i = 0; i < C::depth; ++i) {
      block.register_in(model.get_scope("model.layers." + format_index(i), get_block_offset(i)));
    }
    model.add(norm, "model.norm.weight", TensorRole::norm);
    if (C::vocab > 0 && !C::model.has_tied_embeddings) model.add(head, "lm_head.weight");
    input_projection.register_in(model.get_scope("input_proj"));
    output_projection.register_in(model.get_scope("output_proj"));
  }
};

/// The scratch of one decoder block, for a micro-batch of `token_count` tokens.
template <AnyModelConfig C, Backend B>
struct BlockScratch {
  using T = B::Scalar;

  LayerScratch<typename C::LayerConfig, B> layer;
  Region<T> normalized;   // the MLP's input
  Region<T> layer_input;  // aliases normalized, except in training
  Region<T> gate_up;      // gate | up
  Region<std::byte> gemm_scratch;
  Region<T> gated;  // aliases the gate's columns, except in 16-bit or fp32 training

  constexpr BlockScratch(Arena<typename B::Memory>& arena, int token_count,
                         Algorithm auto algorithm, int max_sequence_count = B::max_sequence_count)
      : layer(arena, token_count, algorithm, max_sequence_count),
        normalized(arena.template allocate<T>(token_count, C::hidden)),
        layer_input(B::is_training ? arena.template allocate<T>(token_count, C::hidden)
                                   : normalized),
        gate_up(arena.template allocate<T>(token_count, 2 * up_column<C>)),
        gemm_scratch(arena.template allocate<std::byte>(
            B::Matrix::get_scratch_bytes(token_count, max(C::hidden, C::model.mlp_width)))),
        gated(B::is_training && !B::has_fp8 ? arena.template allocate<T>(token_count, up_column<C>)
                                            : gate_up) {}
};

template <AnyModelConfig C, Backend B, Algorithm A, int MaxBatchTokens>
struct ModelScratch {
  using T = B::Scalar;

  BlockScratch<C, B> block;
  Region<T> residual;
  Region<T> last_rows;  // each sequence's last row
  std::size_t bytes;

  constexpr explicit ModelScratch(Arena<typename B::Memory> arena)
      : block(arena, MaxBatchTokens, A{}),
        residual(arena.template allocate<T>(get_padded_row_count<B>(MaxBatchTokens), C::hidden)),
        last_rows(arena.template allocate<T>(block.layer.sequence_count, C::hidden)),
        bytes(arena.bytes()) {}
};

}  // namespace msgla::inline MSGLA_ABI::detail
