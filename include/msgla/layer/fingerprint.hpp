// A fingerprint ties a saved state to the weights that produced it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include "msgla/core/hash.hpp"
#include "msgla/core/memory.hpp"
#include "msgla/core/tensor.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Weights, WeightsView, MappedWeights or Parameters.
template <class W>
concept Fingerprinted = requires(const W& weights) {
  { weights.get_fingerprint() } -> std::same_as<std::uint64_t>;
};

/// The fingerprint of a checkpoint is the sum of this over its tensors. It depends on neither
/// their order nor the backend's weight format.
inline std::uint64_t hash_tensor(const TensorInfo& tensor, std::span<const float> values) {
  return hash_bytes(std::as_bytes(values), hash_text(tensor.name));
}

/// The fingerprint of weights whose checkpoint is unknown. `bytes` is in memory `M`.
template <Memory M>
std::uint64_t hash_packed_weights(std::span<const std::byte> bytes) {
  if constexpr (std::same_as<M, HostMemory>) {
    return hash_bytes(bytes, 0);
  } else {
    Buffer<std::byte, HostMemory> host_copy(bytes.size(), Uninitialized{});
    M::copy(host_copy.data(), bytes.data(), bytes.size());
    return hash_bytes(host_copy.span(), 0);
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail
