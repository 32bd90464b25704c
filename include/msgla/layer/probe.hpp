// Probe: gives an observer the routing weights and the gates.
#pragma once

#include <concepts>

#include "msgla/layer/forward.hpp"
#include "msgla/ops/fuse.hpp"
#include "msgla/ops/probe.hpp"

namespace msgla::inline MSGLA_ABI {
namespace detail {

/// The default for an optional callback.
struct NoOpCallback {
  void operator()(const auto&... /*arguments*/) const {}
};

}  // namespace detail

/// One layer's pass over one micro-batch. It reads the scratch, so it is valid only while the
/// observer runs. Results go to the backend's memory, in order with the backend's other work.
template <AnyLayerConfig C, Backend B, Algorithm A>
class Probe {
 public:
  int layer;
  Index first_token;  // index in the call's tokens

  Probe(const detail::LayerPass<C, B, A>& pass, int layer_index, Index first)
      : layer(layer_index), first_token(first), pass_(pass) {}

  [[nodiscard]] int tokens() const { return pass_.plan.token_count; }

  /// Writes the routing weights to `out`, [tokens(), branch count]; 0 for a masked token.
  void routes(Rows<float> out) const {
    detail::check_rows(pass_.backend, "routes", out, tokens(), C::branch_count);
    pass_.backend.run(
        detail::WriteRoutingWeights<C::branch_count>{pass_.get_logits(), pass_.plan.mask, out});
  }

  /// Writes the log-gates that each token applies to the state of `branch` to `out`, [tokens(), its
  /// heads * KeyDim]; 0 for a token that completes no pooling window.
  void log_gates(int branch, Rows<float> out) const {
    constexpr int DK = C::layer.key_dim;
    detail::check_branch(branch, C::branch_count);
    const auto args = pass_.make_attention().branch[branch];
    detail::check_rows(pass_.backend, "log_gates", out, tokens(), Index{args.head_count} * DK);
    pass_.backend.run(detail::WriteLogGates<typename B::Scalar, DK>{
        pass_.plan.branch[branch].token_map, args.gate, out});
  }

 private:
  detail::LayerPass<C, B, A> pass_;
};

namespace detail {

template <class Observer, class C, class B, class A>
concept ProbeObserver = std::invocable<Observer&, Probe<typename C::LayerConfig, B, A>>;

}  // namespace detail

}  // namespace msgla::inline MSGLA_ABI
