// The arguments that all trainables have: a backend, and the batch size to lay out memory for.
#pragma once

#include <optional>

#include "msgla/ops/backward/backend.hpp"
#include "msgla/ops/batch.hpp"

namespace msgla::inline MSGLA_ABI {

using detail::Training;         // Training<B> is a B that also has the backward kernels
using detail::TrainingBackend;  // Cpu, Cuda or CudaF32

/// The largest batch that a trainable accepts. Without offsets or states, a batch is `sequences`
/// sequences of equal length.
struct Capacity {
  int sequences;
  int tokens;  // in all sequences together
};

namespace detail {

inline Capacity validate_capacity(Capacity capacity) {
  if (capacity.sequences < 1 || capacity.tokens < capacity.sequences) {
    fail("Capacity: sequences must be in [1, tokens], got sequences=", capacity.sequences,
         " and tokens=", capacity.tokens);
  }
  return capacity;
}

/// Checks that a batch fits `capacity`, and returns its sequence count: `state_count`, if given.
inline int check_capacity(Capacity capacity, Index token_count, const Batch& batch,
                          std::optional<Index> state_count = {}) {
  const Index sequence_count = state_count.value_or(
      batch.offsets.empty() ? capacity.sequences : std::ssize(batch.offsets) - 1);
  if (token_count < 1 || token_count > capacity.tokens || sequence_count > capacity.sequences) {
    fail("a batch must have 1 to ", capacity.tokens, " tokens in at most ", capacity.sequences,
         " sequences, got ", token_count, " in ", sequence_count);
  }
  if (!batch.streams.empty()) fail("Batch: streams must be empty in training");
  return static_cast<int>(sequence_count);
}

}  // namespace detail
}  // namespace msgla::inline MSGLA_ABI
