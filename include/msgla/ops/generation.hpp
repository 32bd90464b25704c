// The state and the row-wise ops with which generation runs in the backend's memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "msgla/core/token.hpp"
#include "msgla/core/views.hpp"
#include "msgla/ops/plan.hpp"
#include "msgla/ops/rowwise_op.hpp"
#include "msgla/ops/sample.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// The part of a language model's state that lets `generate` continue without a new prompt.
template <int D>
struct alignas(64) GenerationState {
  float last_residual[to_size(round_up(D, 16))];  // of the last token, before the final norm
  std::uint64_t draw_count;                       // random numbers that `generate` has consumed
  std::int32_t has_token;                         // whether last_residual is set
};

/// The GenerationState of each state of a pool.
template <int D>
struct GenerationStates {
  std::byte* data;
  std::size_t stride_bytes;

  MSGLA_HOST_DEVICE GenerationState<D>& operator[](int state_index) const {
    return *reinterpret_cast<GenerationState<D>*>(data + to_size(state_index) * stride_bytes);
  }
};

/// Stores the residual of each sequence's last unmasked token, if it has one, in its state.
template <class T, int D>
struct StoreLastResiduals {
  static constexpr int width = D;

  Rows<const Segment> segments;  // [1, sequences]
  Mask mask;
  Rows<const T> residual;  // [tokens, D]
  GenerationStates<D> states;

  [[nodiscard]] int get_item_count() const { return static_cast<int>(segments.cols); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int index) const {
    const SequenceSlice sequence = segments.data[index].sequence;
    const int token = find_last_unmasked(group, sequence, mask);
    if (token < sequence.first_token) return;
    GenerationState<D>& state = states[sequence.state_index];
    group.for_each_column(ColumnCount<D>{}, [&](auto columns) {
      columns.store(state.last_residual, columns.load(residual[token]));
    });
    if (group.rank() == 0) state.has_token = 1;
  }
};

/// The progress of one `generate` call, in the backend's memory.
struct GenerationLog {
  static constexpr int capacity = 64;

  Token recent_tokens[capacity];  // token i is at index i % capacity
  int token_count;
  std::uint8_t is_active;  // masks the sequence, so that steps queued after its end do nothing
  bool has_invalid_logits;
};

/// Appends a sampled token to the log, or ends the sequence.
struct AppendToken {
  static constexpr int width = 1;

  const Token* token;
  Rows<const Token> eos_ids;  // one row
  GenerationLog* log;

  [[nodiscard]] static int get_item_count() { return 1; }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int /*item*/) const {
    if (group.rank() != 0 || log->is_active == 0) return;
    log->has_invalid_logits = *token == invalid_token;
    bool is_last = log->has_invalid_logits;
    for (Index i = 0; i < eos_ids.cols; ++i) is_last |= *token == eos_ids.data[i];
    if (is_last) {
      log->is_active = 0;
    } else {
      log->recent_tokens[log->token_count++ % GenerationLog::capacity] = *token;
    }
  }
};

/// Samples each row with the options and the random sequence of its stream, and logs the token.
template <int Vocab, int LogCapacity>
struct SampleStreams {
  static constexpr int width = Vocab;

  struct Stream {
    Sampling sampling{.temperature = 0};
    std::uint64_t draw_count = 0;
    int token_count = 0;
    Token tokens[to_size(LogCapacity)] = {};
  };

  Rows<const float> logits;  // [rows, Vocab]
  Rows<float> scratch;       // [rows, Vocab]
  Stream* streams;           // [rows]
  Token* tokens;             // [rows]

  [[nodiscard]] int get_item_count() const { return static_cast<int>(logits.rows); }

  template <class ThreadGroup>
  MSGLA_HOST_DEVICE void operator()(const ThreadGroup& group, int row) const {
    Stream& stream = streams[row];
    Sample<Vocab>{stream.sampling, logits.slice(row, 1), scratch.slice(row, 1), &stream.draw_count,
                  tokens + row}(group, 0);
    if (group.rank() == 0) stream.tokens[stream.token_count++] = tokens[row];
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail
