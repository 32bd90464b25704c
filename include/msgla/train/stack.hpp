// TrainableStack: the forward and backward passes of a Stack.
#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "msgla/model/block.hpp"
#include "msgla/ops/backward/swiglu.hpp"
#include "msgla/ops/rows.hpp"
#include "msgla/train/fp8_mlp.hpp"
#include "msgla/train/saved_batch.hpp"

namespace msgla::inline MSGLA_ABI {

enum class Activations {
  keep,
  recompute,  // activation checkpointing: saves each block's input, and reruns the block
};

template <AnyModelConfig C, TrainingBackend B = Cpu>
class TrainableStack : detail::MoveOnly {
  using Training = detail::Training<B>;
  using T = B::Scalar;
  using Block = detail::BlockPass<C, Training, Chunkwise<>>;
  using OptionalStates = detail::OptionalStates<C, B>;
  static constexpr int D = C::hidden;

 public:
  using Scalar = T;

  /// `parameters` must outlive the stack.
  TrainableStack(Parameters<C, B>& parameters, Capacity capacity, B backend = {},
                 Activations activations = Activations::keep)
      : batch_(parameters, capacity, std::move(backend)),
        max_token_count_(detail::get_padded_row_count<B>(capacity.tokens)),
        saved_block_count_(activations == Activations::keep ? C::depth : 1),
        regions_(arena_, capacity.tokens, Chunkwise<>{}, capacity.sequences) {}

  /// `x` is [tokens, input_width] and `y` is [tokens, output_width]; `y` may be `x`. Each sequence
  /// has a zero initial state.
  void forward(Rows<const T> x, Rows<T> y, const Batch& batch = {}) {
    run_forward({}, x, y, batch);
  }

  /// Sequence i continues and advances state i, which `backward` treats as a constant: truncated
  /// backpropagation.
  void forward(StatesView<C, B> states, Rows<const T> x, Rows<T> y, const Batch& batch = {}) {
    run_forward(states, x, y, batch);
  }

  /// Adds to the parameters' gradients, and writes `dx` unless it is omitted. `dy` has the shape of
  /// `y` and `dx` that of `x`; `dx` may be `dy`.
  void backward(Rows<const T> dy, Rows<T> dx = {}) {
    batch_.check_has_activations();
    const int token_count = batch_.get_plan().token_count;
    const bool has_dx = dx.cols != 0;
    detail::check_rows(backend(), "dy", dy, token_count, C::output_width);
    if (has_dx) detail::check_rows(backend(), "dx", dx, token_count, C::input_width);
    [[maybe_unused]] const auto guard = backend().enter();
    batch_.begin_backward();
    if constexpr (C::model.output_size > 0) {
      backward_projection(entries.output_projection, get_dz(),
                          copy_unmasked<C::output_width>(dy, dy_copy_), get_dz());
    } else {
      copy_rows(dy, get_dz());
    }
    // The final norm's gradient may overwrite that norm's input.
    const Rows<T> dh = has_dx && C::model.input_size == 0 ? dx : get_input(C::depth);
    backward_norm(make_final_norm({}), batch_.get_gradients(), entries.norm, dh,
                  detail::WriteMode::assign);
    const bool recomputes = saved_block_count_ < C::depth;
    const OptionalStates states = recomputes ? batch_.copy_initial_states() : std::nullopt;
    for (int i = C::depth - 1; i >= 0; --i) {
      if (recomputes && i + 1 < C::depth) run_block(i, states, get_dz());
      backward_block(i, dh);
    }
    if constexpr (C::model.input_size > 0) {
      backward_projection(entries.input_projection, get_rows(x_copy_, C::input_width), dh, dx);
    }
  }

  [[nodiscard]] B& backend() { return batch_.backend(); }

 protected:
  static constexpr const auto& entries = detail::weight_layout<C, Training>;

  [[nodiscard]] detail::SavedBatch<C, B>& get_saved_batch() { return batch_; }

 private:
  void run_forward(const OptionalStates& states, Rows<const T> x, Rows<T> y, const Batch& batch) {
    detail::check_rows(backend(), "x", x, x.rows, C::input_width);
    detail::check_rows(backend(), "y", y, x.rows, C::output_width);
    [[maybe_unused]] const auto guard = backend().enter();
    batch_.start(states, x.rows, batch, regions_.layer, activations_.data());
    if constexpr (C::model.input_size > 0) {
      project(entries.input_projection, copy_unmasked<C::input_width>(x, x_copy_), get_input(0));
    } else {
      copy_rows(x, get_input(0));
    }
    for (int i = 0; i < C::depth; ++i) run_block(i, states, get_input(i + 1));
    if constexpr (C::model.output_size > 0) {
      backend().run(make_final_norm(get_dz()));  // its gradient replaces it in the backward pass
      project(entries.output_projection, get_dz(), y);
    } else {
      backend().run(make_final_norm(y));
    }
  }

  void run_block(int i, const OptionalStates& states, Rows<T> out) {
    const Block pass = make_block_pass(i, states);
    batch_.clear_state(pass.make_layer_pass());
    if constexpr (B::has_fp8) {
      fp8_mlp_.run_block(pass, get_input(i), get_mid_residual(pass), out);
    } else {
      pass(get_input(i), get_mid_residual(pass), out);
    }
  }

  /// From the gradient of the block's output to that of its input, in place.
  void backward_block(int i, Rows<T> dh) {
    using detail::WriteMode;
    const Block pass = make_block_pass(i, batch_.get_initial_states());
    const auto weight_gradients = batch_.get_gradients().offset_by(entries.get_block_offset(i));
    if constexpr (B::has_fp8) {
      fp8_mlp_.backward(pass, weight_gradients, dh, get_dz());
    } else {
      weight_gradients.backward_linear(entries.block.down, pass.get_gated(), dh, pass.get_gated());
      backend().run(detail::SwigluBackward<T, C::model.mlp_width>{pass.get_gate(), pass.get_up(),
                                                                  pass.get_gated()});
      weight_gradients.backward_linear(entries.block.gate_up, pass.get_normalized(),
                                       pass.get_gate_up(), get_dz());
    }
    backward_norm(pass.make_mlp_norm(get_mid_residual(pass)), weight_gradients,
                  entries.block.mlp_norm, dh, WriteMode::add);
    batch_.run_layer_backward(pass.make_layer_pass(), weight_gradients, pass.get_layer_input(), dh,
                              get_dz());
    backward_norm(pass.make_layer_norm(get_input(i)), weight_gradients, entries.block.layer_norm,
                  dh, WriteMode::add);
  }

  /// From get_dz(), the gradient of the norm's output, to `dh`.
  void backward_norm(const detail::RmsNorm<T, D>& norm,
                     const detail::WeightGradients<B>& weight_gradients,
                     const detail::WeightEntry& entry, Rows<T> dh, detail::WriteMode write_mode) {
    const detail::RmsNormBackward<T, D> op{norm, get_dz(), dh, write_mode};
    backend().run(op);
    weight_gradients.add_row_sum(entry, op.get_weight_terms());
  }

  void project(const auto& projection, Rows<const T> x, Rows<T> y) {
    detail::apply_linear(batch_.backend(), projection.resolve(batch_.get_weights()), x, y,
                         batch_.get_plan().mask);
  }

  /// The masked rows of `dy` are 0, and those of `x` are finite. `dx` may be `x`, or null.
  void backward_projection(const auto& projection, Rows<const T> x, Rows<const T> dy, Rows<T> dx) {
    const auto weight_gradients = batch_.get_gradients();
    weight_gradients.add_row_sum(projection.bias, dy);
    if (dx.data != nullptr) {
      weight_gradients.backward_linear(projection.weight, x, dy, dx);
    } else {
      weight_gradients.add(projection.weight, dy, x);
    }
  }

  auto make_final_norm(Rows<T> y) {
    return detail::make_rms_norm<C, T>(get_input(C::depth),
                                       entries.norm.get_floats(batch_.get_weights()),
                                       batch_.get_plan().mask, y);
  }

  Block make_block_pass(int i, const OptionalStates& states) {
    return {batch_.backend(),
            batch_.get_plan(),
            entries.block,
            batch_.get_weights() + entries.get_block_offset(i),
            batch_.get_layer_state(states, i),
            regions_,
            activations_.data() + detail::to_size(i % saved_block_count_) * arena_.bytes()};
  }

  void copy_rows(Rows<const T> source, Rows<T> destination) {
    backend().run(detail::CopyRows<T, D>{source, destination});
  }

  /// A weight's gradient sums over all rows, so the copy has 0 for a masked row.
  template <int Width>
  Rows<T> copy_unmasked(Rows<const T> source, BufferOn<B>& buffer) {
    const Rows<T> copy = get_rows(buffer, Width);
    backend().run(detail::CopyRows<T, Width>{source, copy, batch_.get_plan().mask});
    return copy;
  }

  /// Tensor cores require aligned rows.
  static constexpr int get_stride(int width) { return detail::round_up(width, 8); }

  Rows<T> get_rows(BufferOn<B>& buffer, int width) const {
    return {buffer.data(), batch_.get_plan().token_count, width, get_stride(width)};
  }

  Rows<T> get_input(int i) {
    return {
        inputs_.data() + std::size_t{D} * detail::to_size(max_token_count_) * detail::to_size(i),
        batch_.get_plan().token_count, D};
  }
  Rows<T> get_dz() { return get_input(C::depth + 1); }
  [[nodiscard]] Rows<T> get_mid_residual(const Block& pass) const {
    return pass.get_rows(mid_residual_);
  }

  detail::SavedBatch<C, B> batch_;
  int max_token_count_;
  int saved_block_count_;
  detail::Arena<typename B::Memory> arena_;  // of one block
  detail::BlockScratch<C, Training> regions_;
  /// h, between the layer and the MLP.
  detail::Region<T> mid_residual_ = arena_.template allocate<T>(max_token_count_, D);
  BufferOn<B, std::byte> activations_{detail::to_size(saved_block_count_) * arena_.bytes()};
  BufferOn<B> inputs_{std::size_t{D} * detail::to_size(max_token_count_) * (C::depth + 2)};
  detail::Fp8Mlp<C, B> fp8_mlp_{max_token_count_};
  BufferOn<B> x_copy_{std::size_t{get_stride(C::model.input_size)} *
                      detail::to_size(max_token_count_)};
  BufferOn<B> dy_copy_{std::size_t{get_stride(C::model.output_size)} *
                       detail::to_size(max_token_count_)};
};

}  // namespace msgla::inline MSGLA_ABI
