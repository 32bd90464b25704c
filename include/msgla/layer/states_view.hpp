// StatesView, and the layout of a state: the pooling cursors, each layer's floats, and the
// generation state.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>

#include "msgla/core/arena.hpp"
#include "msgla/core/buffer_check.hpp"
#include "msgla/layer/layout.hpp"
#include "msgla/ops/generation.hpp"

namespace msgla::inline MSGLA_ABI {
namespace detail {

template <AnyLayerConfig C>
inline constexpr LayerStateLayout<C> state_layout{};

/// A state starts with one PoolingCursor per branch, which all layers of a model share.
template <AnyConfig C>
inline constexpr std::size_t cursor_bytes = round_up(C::branch_count * sizeof(PoolingCursor), 64);

template <AnyConfig C, Memory M>
struct BasicStatesView {
  static constexpr const auto& layout = state_layout<typename C::LayerConfig>;
  static constexpr Index layer_float_count =
      M::defers_state_updates ? layout.float_count_with_deferred_updates : layout.float_count;
  static constexpr std::size_t generation_offset =
      cursor_bytes<C> + sizeof(float) * C::depth * layer_float_count;
  static constexpr std::size_t state_bytes =
      generation_offset + (AnyLanguageModelConfig<C> ? sizeof(GenerationState<C::hidden>) : 0);

  static constexpr std::size_t alignment =
      AnyLanguageModelConfig<C> ? alignof(GenerationState<C::hidden>) : 16;

  std::byte* data;
  int state_count;

  BasicStatesView(std::byte* first_state, int count) : data(first_state), state_count(count) {}

  /// `memory` has `state_bytes` for each state, is aligned to `alignment`, and is accessible to
  /// `backend`. Zero bytes are the initial state, and a copy of a state's bytes is a snapshot.
  template <Backend B>
    requires std::same_as<typename B::Memory, M>
  BasicStatesView(std::span<std::byte> memory, const B& backend)
      : BasicStatesView(memory.data(), static_cast<int>(memory.size() / state_bytes)) {
    if (memory.empty() || memory.size() != to_size(state_count) * state_bytes) {
      fail("StatesView: the size of memory must be a positive multiple of ", state_bytes,
           " bytes, got ", memory.size());
    }
    check_buffer(backend, "StatesView: memory", memory, state_bytes, alignment);
  }

  [[nodiscard]] PerState<PoolingCursor> get_cursors() const {
    return {Region<PoolingCursor>{}.resolve(data), state_bytes / sizeof(PoolingCursor)};
  }

  [[nodiscard]] PerState<float> get_layer_state(int index) const {
    return {Region<float>{cursor_bytes<C>}.resolve(data) + index * layer_float_count,
            state_bytes / sizeof(float)};
  }

  [[nodiscard]] GenerationStates<C::hidden> get_generation_states() const
    requires AnyLanguageModelConfig<C>
  {
    return {data + generation_offset, state_bytes};
  }
};

}  // namespace detail

/// Contiguous states in memory that the caller owns. State and States convert to it.
template <AnyConfig C, Backend B = Cpu>
using StatesView = detail::BasicStatesView<C, typename B::Memory>;

}  // namespace msgla::inline MSGLA_ABI
