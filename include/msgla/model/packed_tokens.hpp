// Token sequences in host memory, packed for one call of a model.
#pragma once

#include <span>
#include <vector>

#include "msgla/core/token.hpp"
#include "msgla/ops/batch.hpp"

namespace msgla::inline MSGLA_ABI::detail {

struct PackedTokens {
  std::vector<Token> tokens;
  std::vector<int> offsets{0};
  std::vector<int> state_indices;

  void add(int state_index, std::span<const Token> sequence) {
    tokens.insert(tokens.end(), sequence.begin(), sequence.end());
    state_indices.push_back(state_index);
    offsets.push_back(static_cast<int>(tokens.size()));
  }

  [[nodiscard]] Batch make_batch() const { return {.offsets = offsets, .streams = state_indices}; }
};

}  // namespace msgla::inline MSGLA_ABI::detail
