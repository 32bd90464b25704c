// A config's values as plain data, which loaders compare and layouts are computed from.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "msgla/core/abi.hpp"

namespace msgla {

enum class Activation { none, relu, silu, sigmoid };

/// The rank of the projection that computes the gate logits.
inline constexpr int gate_rank = 16;

/// Two thirds of `hidden * ratio`, rounded up to a multiple of 256.
MSGLA_ABI_TAG constexpr int default_mlp_width(int hidden, double ratio = 4) {
  return (static_cast<int>(hidden * ratio * 2 / 3) + 255) / 256 * 256;
}

namespace common_detail {

enum class Pooling { mean, last_token };
enum class Fusion { softmax, mean };

/// -infinity, by its bits: Clang warns about the named constant under -ffast-math.
inline constexpr double no_clamp = std::bit_cast<double>(std::uint64_t{0xFFF} << 52U);

struct LayerSpec {
  int hidden = 0;
  std::span<const int> scales;       // one per branch
  std::span<const int> head_counts;  // one per branch
  int key_dim = 0;                   // per head
  int value_dim = 0;                 // per head
  Pooling pooling = Pooling::mean;
  Fusion fusion = Fusion::softmax;
  int conv_tap_count = 0;  // 0: no short convolution
  Activation feature_map = Activation::none;
  double clamp_min = no_clamp;
  bool has_output_gate = true;
  bool has_norm_weight = true;
  double norm_eps = 1e-6;

  [[nodiscard]] MSGLA_ABI_TAG constexpr int count_heads() const {
    int total = 0;
    for (const int count : head_counts) total += count;
    return total;
  }
};

struct ModelSpec {
  int block_count = 0;
  int mlp_width = 0;   // of the MLP's hidden layer
  int vocab_size = 0;  // 0: a stack of blocks on feature vectors
  bool has_tied_embeddings = false;
  int input_size = 0;   // 0: no input projection
  int output_size = 0;  // 0: no output projection
};

/// The head count of `branch` if `head_count` is split evenly. The first branches get the
/// remainder.
MSGLA_ABI_TAG constexpr int compute_even_head_count(int head_count, int branch_count, int branch) {
  return head_count / branch_count + (branch < head_count % branch_count ? 1 : 0);
}

}  // namespace common_detail
}  // namespace msgla
