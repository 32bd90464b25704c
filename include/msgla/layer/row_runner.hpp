// The calls that Layer, LayerView and Stack have in common: one row in and out per token.
#pragma once

#include <span>
#include <utility>

#include "msgla/layer/probe.hpp"
#include "msgla/layer/state.hpp"

namespace msgla::inline MSGLA_ABI::detail {

/// Validates a call, and passes it to `Derived::run(states, x, y, sequences, observe)`, or to
/// `Derived::run_single_token(states, x, y, sequences)`.
template <class Derived, AnyConfig C, Backend B, Algorithm A>
class RowRunner {
 public:
  using Scalar = B::Scalar;

  /// Continues `states` with `x`, [tokens, input_width], and writes `y`, [tokens, output_width], in
  /// the backend's memory. `y` may be `x`. `batch` divides the rows into sequences. `observe` gets
  /// a Probe after each layer of each micro-batch.
  template <ProbeObserver<C, B, A> Observer = NoOpCallback>
  void forward(StatesView<C, B> states, Rows<const Scalar> x, Rows<Scalar> y,
               const Batch& batch = {}, Observer observe = {}) {
    const B& backend = get_derived().backend();
    check_rows(backend, "x", x, x.rows, C::input_width);
    check_rows(backend, "y", y, x.rows, C::output_width);
    check_no_partial_overlap<Scalar>(x, y);
    get_derived().run(states, x, y, check_batch(backend, batch, x.rows, states.state_count),
                      std::move(observe));
  }

  /// Continues `state` with one token, `x`, and writes `y`, which may be `x`. On the CPU the types
  /// leave nothing to validate: it cannot fail, and does not allocate.
  // NOLINTNEXTLINE(bugprone-exception-escape): a moved-from state terminates the program
  void step(State<C, B>& state, std::span<const Scalar, C::input_width> x,
            std::span<Scalar, C::output_width> y) noexcept(HostBackend<B>) {
    if constexpr (HasSingleTokenBackend<B, C>) {
      step_inlined(state, x, y);
    } else if constexpr (HostBackend<B>) {
      get_derived().run(state, x, y, single_token, NoOpCallback{});
    } else {
      forward(state, x, y);
    }
  }

 private:
  friend Derived;
  RowRunner() = default;

  static constexpr Sequences single_token{{}, 1, 1};

  MSGLA_FLATTEN MSGLA_NOINLINE void step_inlined(StatesView<C, B> states,
                                                 std::span<const Scalar, C::input_width> x,
                                                 std::span<Scalar, C::output_width> y) {
    get_derived().run_single_token(states, x, y, single_token);
  }

  Derived& get_derived() { return static_cast<Derived&>(*this); }
};

}  // namespace msgla::inline MSGLA_ABI::detail
