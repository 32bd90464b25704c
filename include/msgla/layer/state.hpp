// The state of a sequence between calls. Its size is constant, and all-zero bytes are the initial
// state.
#pragma once

#include <cstddef>
#include <span>

#include "msgla/core/memory.hpp"
#include "msgla/layer/fingerprint.hpp"
#include "msgla/layer/saved_state.hpp"
#include "msgla/layer/states_view.hpp"

namespace msgla {
namespace common_detail {

using detail::BasicStatesView, detail::Fingerprinted, detail::Memory, detail::MemoryOps;

template <AnyConfig C, Memory M>
class BasicStates;

/// `Storage` is a parameter because MSGLA_NO_HEAP changes it, and thus the layout, of a large
/// state.
template <AnyConfig C, Memory M,
          class Storage = detail::Storage<BasicStatesView<C, M>::state_bytes, M>>
class BasicState {
  using Saved = detail::SavedState<C, M>;

 public:
  static constexpr std::size_t bytes = BasicStatesView<C, M>::state_bytes;
  static constexpr std::size_t saved_bytes = Saved::bytes;

  MSGLA_ABI_TAG BasicState() = default;
  MSGLA_DEFAULT_COPY_AND_MOVE(BasicState);

  /// Zeroes the state. If `ops` is a backend, this runs in order with that backend's other work.
  template <MemoryOps Ops = M>
  MSGLA_ABI_TAG void reset(const Ops& ops = {}) {
    ops.zero(get_view().data, bytes);
  }

  /// Fills `saved`, which is `saved_bytes` of host memory that any backend can load. `weights` are
  /// those that produced this state.
  MSGLA_ABI_TAG void save(std::span<std::byte> saved, const Fingerprinted auto& weights) const {
    Saved::write(data(), saved, weights.get_fingerprint());
  }

  /// Rejects bytes that are corrupt, of another config, or from other weights than `weights`, and
  /// then leaves the state unchanged.
  MSGLA_ABI_TAG void load(std::span<const std::byte> saved, const Fingerprinted auto& weights) {
    Saved::read(saved, get_view().data, weights.get_fingerprint());
  }

  /// Whether `load` would accept these arguments: for programs in which an error is fatal.
  [[nodiscard]] MSGLA_ABI_TAG static bool can_load(std::span<const std::byte> saved,
                                                   const Fingerprinted auto& weights) {
    return Saved::is_readable(saved, weights.get_fingerprint());
  }

  MSGLA_ABI_TAG operator BasicStatesView<C, M>() & { return get_view(); }

 private:
  friend class BasicStates<C, M>;

  [[nodiscard]] MSGLA_ABI_TAG const std::byte* data() const {
    if (buffer_.empty()) detail::fail("this state has been moved from");
    return buffer_.data();
  }

  MSGLA_ABI_TAG BasicStatesView<C, M> get_view() { return {const_cast<std::byte*>(data()), 1}; }

  Storage buffer_;
};

template <AnyConfig C, Memory M>
class BasicStates {
  using SingleState = BasicState<C, M>;

 public:
  MSGLA_ABI_TAG explicit BasicStates(int state_count)
      : buffer_(detail::to_size(detail::check_positive("States: state_count", state_count)) *
                SingleState::bytes) {}
  MSGLA_DEFAULT_COPY_AND_MOVE(BasicStates);

  [[nodiscard]] MSGLA_ABI_TAG int size() const {
    return static_cast<int>(buffer_.size() / SingleState::bytes);
  }

  // If `ops` is a backend, these are enqueued in order with its other work; otherwise they are
  // synchronous. Each index must be in [0, size()).

  template <MemoryOps Ops = M>
  MSGLA_ABI_TAG void reset(const Ops& ops = {}) {
    ops.zero(buffer_.data(), buffer_.size());
  }

  template <MemoryOps Ops = M>
  MSGLA_ABI_TAG void reset(int index, const Ops& ops = {}) {
    ops.zero(buffer_.data() + get_offset(index), SingleState::bytes);
  }

  /// Makes state `destination` a copy of state `source`.
  template <MemoryOps Ops = M>
  MSGLA_ABI_TAG void fork(int source, int destination, const Ops& ops = {}) {
    if (get_offset(source) == get_offset(destination)) return;
    ops.copy(buffer_.data() + get_offset(destination), buffer_.data() + get_offset(source),
             SingleState::bytes);
  }

  template <MemoryOps Ops = M>
  MSGLA_ABI_TAG void snapshot(int index, SingleState& destination, const Ops& ops = {}) const {
    ops.copy(destination.get_view().data, buffer_.data() + get_offset(index), SingleState::bytes);
  }

  template <MemoryOps Ops = M>
  MSGLA_ABI_TAG void restore(int index, const SingleState& source, const Ops& ops = {}) {
    ops.copy(buffer_.data() + get_offset(index), source.data(), SingleState::bytes);
  }

  // As those of a State, with the same format.

  MSGLA_ABI_TAG void save(int index, std::span<std::byte> saved,
                          const Fingerprinted auto& weights) const {
    SingleState::Saved::write(buffer_.data() + get_offset(index), saved, weights.get_fingerprint());
  }

  MSGLA_ABI_TAG void load(int index, std::span<const std::byte> saved,
                          const Fingerprinted auto& weights) {
    SingleState::Saved::read(saved, buffer_.data() + get_offset(index), weights.get_fingerprint());
  }

  MSGLA_ABI_TAG operator BasicStatesView<C, M>() & { return {buffer_.data(), size()}; }

 private:
  [[nodiscard]] MSGLA_ABI_TAG std::size_t get_offset(int index) const {
    if (index < 0 || index >= size()) {
      detail::fail("States: the state index must be in [0, ", size(), "), got ", index);
    }
    return detail::to_size(index) * SingleState::bytes;
  }

  Buffer<std::byte, M> buffer_;
};

}  // namespace common_detail

/// The state of one sequence. A copy is a snapshot.
template <AnyConfig C, Backend B = Cpu>
using State = detail::BasicState<C, typename B::Memory>;

/// A pool of states, for batches: `States<C> pool(state_count)`.
template <AnyConfig C, Backend B = Cpu>
using States = detail::BasicStates<C, typename B::Memory>;

}  // namespace msgla
