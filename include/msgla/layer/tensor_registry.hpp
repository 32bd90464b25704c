// Maps the named tensors of a checkpoint to entries of the weight buffer. Loading, saving,
// gradients and the optimizer all use this registry.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "msgla/core/tensor.hpp"
#include "msgla/layer/layout.hpp"

namespace msgla::inline MSGLA_ABI::detail {

// These two are flattened: a standard function that is not inlined has one copy for all instruction
// sets of a program.

MSGLA_FLATTEN MSGLA_NOINLINE inline std::string format_index(int index) {
  return std::to_string(index);
}

MSGLA_FLATTEN MSGLA_NOINLINE inline TensorInfo make_tensor_info(
    const char* name, std::initializer_list<int> shape, TensorRole role = TensorRole::weight) {
  return {name, shape, role};
}

/// A checkpoint's tensor, and its first row in its entry.
struct StackedTensor {
  TensorInfo tensor;
  int first_row = 0;
};

/// An entry, and the tensors that are stacked in it.
struct RegisteredEntry {
  WeightEntry entry;
  std::vector<StackedTensor> tensors;
};

/// Registers entries under a name `prefix`, for weights that start at byte `offset`.
struct TensorRegistry {
  std::vector<RegisteredEntry>& entries;
  std::string prefix;
  std::size_t offset = 0;

  [[nodiscard]] TensorRegistry get_scope(const std::string& name, std::size_t bytes = 0) const {
    return {entries, prefix + name + ".", offset + bytes};
  }

  void add(WeightEntry entry, std::vector<StackedTensor> tensors) const {
    entry.offset += offset;
    for (StackedTensor& stacked : tensors) stacked.tensor.name.insert(0, prefix);
    entries.push_back({entry, std::move(tensors)});
  }

  /// An entry with one tensor: a matrix if `role` is weight, and otherwise a vector.
  void add(WeightEntry entry, const char* name, TensorRole role = TensorRole::weight) const {
    add(entry, {{role == TensorRole::weight ? make_tensor_info(name, {entry.rows, entry.cols})
                                            : make_tensor_info(name, {entry.rows}, role)}});
  }
};

template <AnyLayerConfig C>
[[gnu::cold]] void register_tensors(const LayerWeightLayout<C>& entries,
                                    const TensorRegistry& layer) {
  constexpr LayerSpec spec = C::layer;
  layer.add(entries.router, "fuse.weight");
  layer.add(entries.router_bias, "fuse.bias", TensorRole::bias);
  for (int b = 0; b < C::branch_count; ++b) {
    const TensorRegistry branch = layer.get_scope("branches." + format_index(b));
    const auto& branch_entries = entries.branch[b];
    const ProjectionOffsets offsets = branch_entries.offsets;
    const int key_width = offsets.head_count * spec.key_dim;
    const int value_width = offsets.head_count * spec.value_dim;
    std::vector<StackedTensor> input_tensors{
        {make_tensor_info("q_proj.weight", {key_width, spec.hidden}), offsets.q},
        {make_tensor_info("k_proj.weight", {key_width, spec.hidden}), offsets.k},
        {make_tensor_info("v_proj.weight", {value_width, spec.hidden}), offsets.v}};
    const TensorInfo gate_down = make_tensor_info("gk_proj.0.weight", {gate_rank, spec.hidden});
    if (branch_entries.gate_down.rows == 0) input_tensors.push_back({gate_down, offsets.latent});
    if (spec.has_output_gate) {
      input_tensors.push_back(
          {make_tensor_info("g_proj.weight", {value_width, spec.hidden}), offsets.g});
    }
    branch.add(branch_entries.input_projection, std::move(input_tensors));
    if (branch_entries.gate_down.rows > 0) branch.add(branch_entries.gate_down, {{gate_down}});
    if (spec.conv_tap_count > 0) {
      branch.add(
          branch_entries.taps,
          {{make_tensor_info("q_conv1d.weight", {key_width, 1, spec.conv_tap_count}), offsets.q},
           {make_tensor_info("k_conv1d.weight", {key_width, 1, spec.conv_tap_count}), offsets.k},
           {make_tensor_info("v_conv1d.weight", {value_width, 1, spec.conv_tap_count}),
            offsets.v}});
    }
    branch.add(branch_entries.gate_up, "gk_proj.1.weight");
    branch.add(branch_entries.gate_bias, "gk_proj.1.bias", TensorRole::bias);
    if (spec.has_norm_weight) {
      branch.add(branch_entries.norm, "g_norm_swish_gate.weight", TensorRole::norm);
    }
    branch.add(branch_entries.output_projection, "o_proj.weight");
  }
}

/// All entries of a layer. model/layout.hpp specializes it for models.
template <AnyConfig C, Backend B>
struct WeightLayout {
  LayerWeightLayout<C> layer;
  std::size_t bytes;

  constexpr explicit WeightLayout(WeightArena<B> arena) : layer(arena), bytes(arena.bytes()) {}

  void register_in(const TensorRegistry& registry) const { register_tensors(layer, registry); }
};

template <AnyConfig C, Backend B>
inline constexpr WeightLayout<C, B> weight_layout{WeightArena<B>{}};

/// Returns the entries of a config, which cover its weight buffer.
template <AnyConfig C, Backend B>
[[gnu::cold]] std::vector<RegisteredEntry> list_weight_entries() {
  std::vector<RegisteredEntry> entries;
  weight_layout<C, B>.register_in({entries, ""});
  return entries;
}

}  // namespace msgla::inline MSGLA_ABI::detail
