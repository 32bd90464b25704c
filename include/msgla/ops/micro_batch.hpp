// Splits a batch into micro-batches that fit the scratch memory.
#pragma once

#include <algorithm>

#include "msgla/core/views.hpp"
#include "msgla/ops/batch.hpp"
#include "msgla/ops/token_search.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// The tokens of one sequence in a micro-batch. `first_token` is relative to the micro-batch.
struct SequenceSlice {
  int state_index;
  int first_token;
  int token_count;
};

/// Returns the index of the last unmasked token, or `sequence.first_token - 1` if there is none.
template <class ThreadGroup>
MSGLA_HOST_DEVICE int find_last_unmasked(const ThreadGroup& group, SequenceSlice sequence,
                                         Mask mask) {
  const int last = sequence.first_token + sequence.token_count - 1;
  return last - find_token(group, {0, sequence.token_count}, [&](int i) { return mask[last - i]; });
}

/// Consecutive tokens: complete sequences, or a slice of one long sequence.
struct MicroBatch {
  const Sequences* sequences;
  int first_sequence;
  int sequence_count;
  int first_token;
  int token_count;

  static MicroBatch from_sequences(const Sequences& all) {
    return {&all, 0, all.size(), 0, all.get_offset(all.size())};
  }

  [[nodiscard]] SequenceSlice get_sequence(int i) const {
    const int sequence = first_sequence + i;
    const int first = std::max(sequences->get_offset(sequence) - first_token, 0);
    const int last = std::min(sequences->get_offset(sequence + 1) - first_token, token_count);
    return {sequences->get_state_index(sequence), first, last - first};
  }

  /// This micro-batch's slice of the call's `rows`.
  template <class T>
  [[nodiscard]] Rows<T> slice(Rows<T> rows) const {
    return rows.slice(first_token, token_count);
  }

  [[nodiscard]] Mask get_mask() const { return sequences->get_mask_from(first_token); }
  [[nodiscard]] bool starts_sequence() const {
    return first_token == sequences->get_offset(first_sequence);
  }

  [[nodiscard]] bool ends_sequence() const {
    return first_token + token_count == sequences->get_offset(first_sequence + sequence_count);
  }
};

/// Calls visit(MicroBatch) in order. Where a sequence is split does not depend on the others.
template <class Visit>
void for_each_micro_batch(const Sequences& sequences, int max_batch_tokens, int max_sequence_count,
                          Visit visit) {
  for (int first = 0, last = 1; first < sequences.size(); first = last++) {
    int token = sequences.get_offset(first);
    while (last < sequences.size() && last - first < max_sequence_count &&
           sequences.get_offset(last + 1) - token <= max_batch_tokens) {
      ++last;
    }
    do {
      const int token_count = std::min(sequences.get_offset(last) - token, max_batch_tokens);
      visit(MicroBatch{&sequences, first, last - first, token, token_count});
      token += token_count;
    } while (token < sequences.get_offset(last));
  }
}

}  // namespace msgla::inline MSGLA_ABI::detail
