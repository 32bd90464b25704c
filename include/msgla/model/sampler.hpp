// Sampler: turns rows of logits into tokens, in the backend's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "msgla/ops/backend.hpp"
#include "msgla/ops/sample.hpp"

namespace msgla::inline MSGLA_ABI {

/// Each of its `row_count` rows has a separate random sequence, determined by `options.seed`.
template <int Vocab, Backend B = Cpu>
class Sampler {
 public:
  explicit Sampler(const Sampling& options, int row_count = 1)
      : options_(detail::validate_sampling(options)),
        draw_counts_(detail::to_size(detail::check_positive("Sampler: row_count", row_count))),
        scratch_(detail::Sample<Vocab>::needs_scratch(options) ? Vocab * draw_counts_.size() : 0) {}

  /// Samples tokens[i] from logits[i]. `logits` is [tokens.size(), Vocab], with at most `row_count`
  /// rows. A row with NaN or +infinity gives token -1, which on the CPU is also an error.
  void operator()(B& backend, Rows<const float> logits, std::span<Token> tokens) {
    const Index row_count = std::ssize(tokens);
    if (tokens.size() > draw_counts_.size()) {
      detail::fail("Sampler: tokens must have at most ", draw_counts_.size(), " entries, got ",
                   row_count);
    }
    detail::check_rows(backend, "logits", logits, row_count, Vocab);
    detail::check_rows(backend, "tokens", Rows{tokens.data(), row_count, 1}, row_count, 1);
    [[maybe_unused]] const auto guard = backend.enter();
    backend.run(detail::Sample<Vocab>{
        options_, logits, {scratch_.data(), row_count, Vocab}, draw_counts_.data(), tokens.data()});
    if constexpr (detail::HostBackend<B>) {
      for (Index row = 0; row < row_count; ++row) {
        if (tokens[detail::to_size(row)] < 0)
          detail::fail("Sampler: the logits of row ", row, " are not finite");
      }
    }
  }

 private:
  Sampling options_;
  BufferOn<B, std::uint64_t> draw_counts_;
  BufferOn<B, float> scratch_;
};

}  // namespace msgla::inline MSGLA_ABI
