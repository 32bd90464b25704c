// The gated linear attention operator as a standalone module.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "msgla/modules/gla_view.hpp"

namespace msgla::inline MSGLA_ABI {

/// Owns the backend and the workspace of a GlaView, and has its calls. The scale is 1 /
/// sqrt(KeyDim).
template <int KeyDim, int ValueDim, Backend B = Cpu, Algorithm A = Chunkwise<>>
class Gla {
  using View = GlaView<KeyDim, ValueDim, B, A>;

 public:
  using Scalar = B::Scalar;
  using Inputs = GlaInputs<Scalar>;

  /// A GPU needs many sequences per launch to fill its SMs.
  static constexpr int default_max_batch_tokens = detail::HostBackend<B> ? 16384 : 65536;

  /// Allocates a workspace for micro-batches of `max_batch_tokens` tokens in `max_sequence_count`
  /// sequences.
  explicit Gla(int head_count, B backend = {}, int max_batch_tokens = default_max_batch_tokens,
               int max_sequence_count = B::max_sequence_count)
      : sizes_{head_count, max_batch_tokens, max_sequence_count},
        workspace_(View::get_workspace_bytes(sizes_)),
        backend_(std::move(backend)) {}

  /// The number of floats in one sequence's state.
  [[nodiscard]] Index state_size() const { return View::get_state_size(sizes_); }

  void forward(const Inputs& in, std::span<float> states, Rows<Scalar> out,
               const Batch& batch = {}) {
    make_view().forward(in, states, out, batch);
  }

  void forward(const Inputs& in, std::span<float> states, Rows<Scalar> out,
               const PooledRows& rows) {
    make_view().forward(in, states, out, rows);
  }

  [[nodiscard]] B& backend() { return backend_; }

 private:
  View make_view() { return {sizes_, workspace_.span(), backend_}; }

  GlaSizes sizes_;
  BufferOn<B, std::byte> workspace_;
  B backend_;
};

}  // namespace msgla::inline MSGLA_ABI
