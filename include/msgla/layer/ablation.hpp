// Branch ablation: weights with one branch disabled, to measure its contribution.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "msgla/layer/weights.hpp"

namespace msgla::inline MSGLA_ABI {

/// Returns a copy of `weights` in which the output of `branch`, in [0, branch count), is 0 in every
/// layer. The router is unchanged, so the other branches keep their routing weights.
template <AnyConfig C, Backend B>
[[nodiscard]] Weights<C, B> without_branch(WeightsView<C, B> weights, int branch) {
  detail::check_branch(branch, C::branch_count);
  const std::string suffix = "branches." + detail::format_index(branch) + ".o_proj.weight";
  BufferOn<B, std::byte> bytes(std::span(weights.data, weights.bytes));
  for (const auto& [entry, stacked_tensors] : detail::list_weight_entries<C, B>()) {
    if (!stacked_tensors.front().tensor.name.ends_with(suffix)) continue;
    const std::vector<float> zeros(stacked_tensors.front().tensor.size());
    detail::store_entry<B>(entry, zeros, bytes.data());
  }
  return Weights<C, B>(WeightsView<C, B>{bytes.data()});
}

template <AnyConfig C, Backend B>
[[nodiscard]] Weights<C, B> without_branch(const Weights<C, B>& weights, int branch) {
  return without_branch(WeightsView<C, B>(weights), branch);
}

}  // namespace msgla::inline MSGLA_ABI
