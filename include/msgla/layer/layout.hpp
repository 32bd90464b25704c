// The constexpr layouts of one layer's weights, state and scratch.
#pragma once

#include <concepts>
#include <cstddef>
#include <utility>

#include "msgla/core/arena.hpp"
#include "msgla/core/config.hpp"
#include "msgla/layer/weight_entry.hpp"
#include "msgla/ops/backend.hpp"
#include "msgla/ops/features.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// A device's vector accesses need each projection to start at a multiple of this many columns.
inline constexpr int device_projection_alignment = 16;

template <Memory M>
inline constexpr int projection_alignment =
    std::same_as<M, HostMemory> ? 1 : device_projection_alignment;

constexpr ProjectionOffsets compute_projection_offsets(const LayerSpec& spec, int branch,
                                                       int alignment) {
  const int head_count = spec.head_counts[to_size(branch)];
  const int key_width = round_up(head_count * spec.key_dim, alignment);
  const int value_width = round_up(head_count * spec.value_dim, alignment);
  const int g = 2 * key_width + value_width;
  const int latent = g + (spec.has_output_gate ? value_width : 0);
  return {head_count, 0, key_width, 2 * key_width, g, latent, latent + gate_rank};
}

template <Memory M>
constexpr ProjectionOffsets compute_projection_offsets(const LayerSpec& spec, int branch) {
  return compute_projection_offsets(spec, branch, projection_alignment<M>);
}

constexpr bool has_features(const LayerSpec& spec) {
  return spec.conv_tap_count > 0 || spec.feature_map != Activation::none;
}

/// The rows that share their loads in a convolution. A CPU has them in its cache, but in training
/// they also share their terms of the taps' gradient.
template <Backend B>
inline constexpr int feature_tile_rows = HostBackend<B> && !B::is_training ? 1 : 4;

/// Divides the widths of an fp8 GEMM.
inline constexpr int fp8_multiple = 128;

/// Whether the input projections take e4m3 operands. The limits are those of one CTA per row, and
/// of one grouped GEMM.
template <AnyLayerConfig C, Backend B>
inline constexpr bool has_fp8_projections = requires {
  requires B::has_fp8 && C::hidden % fp8_multiple == 0 && C::hidden <= 4096;
  requires C::branch_count <= B::max_fp8_group_size;
};

template <AnyLayerConfig C>
struct LayerWeightLayout {
  struct Branch {
    ProjectionOffsets offsets;
    WeightEntry input_projection;  // q, k, v, g and the gate's latent, in one GEMM
    WeightEntry gate_down;         // the latent's rows, only under has_separate_gate_matrix
    WeightEntry taps;
    WeightEntry gate_up;
    WeightEntry gate_bias;
    WeightEntry norm;
    WeightEntry output_projection;
  };

  WeightEntry router;
  WeightEntry router_bias;
  PerBranch<Branch, C::branch_count> branch{};

  template <Backend B>
  constexpr explicit LayerWeightLayout(WeightArena<B>& arena)
      : router(arena.allocate_entry(StorageLayout::row_major, C::branch_count, C::hidden)),
        router_bias(arena.allocate_entry(StorageLayout::row_major, C::branch_count)) {
    constexpr LayerSpec spec = C::layer;
    for (int b = 0; b < C::branch_count; ++b) {
      const ProjectionOffsets offsets = compute_projection_offsets<typename B::Memory>(spec, b);
      const int separate_row_count = has_separate_gate_matrix<B> ? gate_rank : 0;
      branch[b] = {
          offsets,
          arena.allocate_entry(
              has_fp8_projections<C, B> ? StorageLayout::packed_fp8 : StorageLayout::packed,
              offsets.width - separate_row_count, spec.hidden),
          arena.allocate_entry(StorageLayout::packed_gate, separate_row_count, spec.hidden),
          arena.allocate_entry(StorageLayout::transposed, offsets.g, spec.conv_tap_count),
          arena.allocate_entry(StorageLayout::transposed, offsets.head_count * spec.key_dim,
                               gate_rank),
          arena.allocate_entry(StorageLayout::row_major, offsets.head_count * spec.key_dim),
          arena.allocate_entry(StorageLayout::row_major, spec.has_norm_weight ? spec.value_dim : 0),
          arena.allocate_entry(StorageLayout::packed, spec.hidden,
                               offsets.head_count * spec.value_dim)};
    }
  }
};

/// Offsets in one layer's part of a state, in floats. The deferred updates come last, and only in a
/// memory with `defers_state_updates`.
template <AnyLayerConfig C>
struct LayerStateLayout {
  struct Branch {
    Index recurrent_state;  // [heads, DK, DV]
    Index pending;          // [hidden]; none at scale 1
    Index held;             // [hidden]; none at scale 1
    Index history;          // [taps - 1, offsets.g], with capacity for any memory's offsets
    Index deferred_updates = 0;
  };

  PerBranch<Branch, C::branch_count> branch{};
  Index float_count = 0;
  Index float_count_with_deferred_updates = 0;

  constexpr LayerStateLayout() {
    constexpr LayerSpec spec = C::layer;
    const auto allocate = [this](Index count) {
      return std::exchange(float_count, float_count + round_up(count, 16));
    };
    for (int b = 0; b < C::branch_count; ++b) {
      const ProjectionOffsets offsets =
          compute_projection_offsets(spec, b, device_projection_alignment);
      const int pooling_width = spec.scales[to_size(b)] > 1 ? spec.hidden : 0;
      branch[b] = {allocate(Index{offsets.head_count} * spec.key_dim * spec.value_dim),
                   allocate(pooling_width), allocate(pooling_width),
                   allocate(Index{max(spec.conv_tap_count - 1, 0)} * offsets.g)};
    }
    float_count_with_deferred_updates = float_count;
    for (int b = 0; b < C::branch_count; ++b) {
      branch[b].deferred_updates = float_count_with_deferred_updates;
      float_count_with_deferred_updates +=
          round_up(spec.head_counts[to_size(b)] *
                       DeferredUpdates::get_float_count(spec.key_dim, spec.value_dim),
                   16);
    }
  }
};

/// The scratch of one layer, for a micro-batch of `token_count` tokens.
template <AnyLayerConfig C, Backend B>
struct LayerScratch {
  using T = B::Scalar;

  struct Branch {
    Region<T> pooled;            // [rows, hidden]
    Region<T> projected;         // [rows, offsets.width]
    Region<T> features;          // [rows, offsets.g]
    Region<T> attention_output;  // [rows, heads * DV]
    Region<std::byte> gemm_scratch;
    Region<T> gated_output{};  // aliases attention_output, except in training
    Region<T> output{};        // aliases pooled, except in training
  };

  int sequence_count;
  PlanLayout<C::branch_count> plan;
  Region<float> logits;  // [tokens, branches]
  PerBranch<Branch, C::branch_count> branch{};
  Region<std::byte> attention;

  constexpr LayerScratch(Arena<typename B::Memory>& arena, int token_count,
                         Algorithm auto algorithm, int max_sequence_count = B::max_sequence_count)
      : sequence_count(min(token_count, max_sequence_count)),
        plan(arena, C::layer.scales, token_count, sequence_count),
        logits(arena.template allocate<float>(token_count, C::branch_count)) {
    constexpr LayerSpec spec = C::layer;
    GlaCapacity capacity{spec.value_dim};
    for (int b = 0; b < C::branch_count; ++b) {
      const ProjectionOffsets offsets = compute_projection_offsets<typename B::Memory>(spec, b);
      const int row_count = get_row_capacity(token_count, sequence_count, spec.scales[to_size(b)]);
      const int value_width = offsets.head_count * spec.value_dim;
      branch[b] = {arena.template allocate<T>(row_count, spec.hidden),
                   arena.template allocate<T>(row_count, offsets.width),
                   arena.template allocate<T>(row_count, has_features(spec) ? offsets.g : 0),
                   arena.template allocate<T>(row_count, value_width),
                   arena.template allocate<std::byte>(
                       B::Matrix::get_scratch_bytes(row_count, max(spec.hidden, value_width)))};
      branch[b].gated_output = B::is_training ? arena.template allocate<T>(row_count, value_width)
                                              : branch[b].attention_output;
      branch[b].output =
          B::is_training ? arena.template allocate<T>(row_count, spec.hidden) : branch[b].pooled;
      if constexpr (has_fp8_projections<C, B>) {
        const Region<T> quantized =
            B::is_training ? branch[b].output : arena.template allocate<T>(row_count, spec.hidden);
        branch[b].gemm_scratch = {quantized.offset};
      }
      capacity.add(offsets.head_count, row_count, sequence_count);
    }
    attention = arena.template allocate<std::byte>(
        B::template get_gla_scratch_bytes<spec.key_dim>(capacity, algorithm));
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
