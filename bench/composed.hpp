// The layer as a user would compose it: the public modules, and Eigen for the elementwise steps.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "msgla/msgla.hpp"

namespace msgla::bench {

/// One sequence through a layer with the paper's options.
template <AnyLayerConfig C>
class ComposedLayer {
  static constexpr int D = C::hidden;
  static constexpr int DK = C::layer.key_dim;
  static constexpr int DV = C::layer.value_dim;
  static constexpr int max_batch_tokens = 576;

  using Array = Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Tensors = std::map<std::string, Array>;

 public:
  template <TensorSource Source>
  explicit ComposedLayer(const Source& source) : ComposedLayer(read_tensors(source)) {}

  void forward(Rows<const float> x, Rows<float> y) {
    for (Index first = 0; first < x.rows; first += max_batch_tokens) {
      const Index token_count = std::min<Index>(max_batch_tokens, x.rows - first);
      run_micro_batch(x.slice(first, token_count), y.slice(first, token_count));
    }
  }

 private:
  class Branch {
   public:
    Branch(const Tensors& tensors, const std::string& prefix, int head_count)
        : head_count_(head_count),
          in_(stack_input_weights(tensors, prefix)),
          gate_up_(tensors.at(prefix + "gk_proj.1.weight")),
          out_(tensors.at(prefix + "o_proj.weight")),
          gate_bias_(tensors.at(prefix + "gk_proj.1.bias")),
          norm_(tensors.at(prefix + "g_norm_swish_gate.weight")) {}

    Rows<float> get_activations(int row_count) { return activations_.topRows(row_count); }

    /// Overwrites the rows of `get_activations` with its output.
    void run(Rows<const float> u, const PooledRows& pooled) {
      const Index row_count = u.rows;
      const auto get_columns = [&](Index first, Index width) {
        return projections_.block(0, first, row_count, width);
      };
      in_.forward(u, projections_.topRows(row_count));
      gate_up_.forward(get_columns(2 * (key_width_ + value_width_), gate_rank),
                       gates_.topRows(row_count));
      for (Index t = 0; t < row_count; ++t) {
        auto gate = gates_.row(t);
        gate += gate_bias_.row(0);
        gate = (gate.min(0.0F) - (1 + (-gate.abs()).exp()).log()) / 16;
      }
      gla_.forward({get_columns(0, key_width_), get_columns(key_width_, key_width_),
                    get_columns(2 * key_width_, value_width_), gates_.topRows(row_count)},
                   state_.span(), attention_output_.topRows(row_count), pooled);
      for (Index t = 0; t < row_count; ++t) {
        for (Index first = 0; first < value_width_; first += DV) {
          auto o = attention_output_.row(t).template segment<DV>(first);
          const auto g =
              projections_.row(t).template segment<DV>(2 * key_width_ + value_width_ + first);
          const float scale = 1 / std::sqrt(o.square().mean() + float{C::layer.norm_eps});
          o *= scale * norm_.row(0) * g / (1 + (-g).exp());
        }
      }
      out_.forward(attention_output_.topRows(row_count), activations_.topRows(row_count));
    }

   private:
    static Array stack_input_weights(const Tensors& tensors, const std::string& prefix) {
      Array stack(0, D);
      for (const char* name : {"q_proj", "k_proj", "v_proj", "g_proj", "gk_proj.0"}) {
        const Array& tensor_values = tensors.at(prefix + name + ".weight");
        stack.conservativeResize(stack.rows() + tensor_values.rows(), D);
        stack.bottomRows(tensor_values.rows()) = tensor_values;
      }
      return stack;
    }

    int head_count_;
    Index key_width_ = Index{head_count_} * DK;
    Index value_width_ = Index{head_count_} * DV;
    Linear<> in_, gate_up_, out_;
    Array gate_bias_, norm_;
    Gla<DK, DV> gla_{head_count_};
    BufferOn<Cpu> state_{static_cast<std::size_t>(gla_.state_size())};
    Array activations_{max_batch_tokens, D};
    Array projections_{max_batch_tokens, 2 * (key_width_ + value_width_) + gate_rank};
    Array gates_{max_batch_tokens, key_width_};
    Array attention_output_{max_batch_tokens, value_width_};
  };

  static Tensors read_tensors(const TensorSource auto& source) {
    Tensors tensors;
    for (const TensorInfo& tensor : Weights<C>::tensors()) {
      Array& tensor_values = tensors[tensor.name];
      tensor_values.resize(tensor.shape.size() > 1 ? tensor.shape[0] : 1, tensor.shape.back());
      source(tensor, std::span(tensor_values.data(), tensor.size()));
    }
    return tensors;
  }

  explicit ComposedLayer(const Tensors& tensors)
      : router_(tensors.at("fuse.weight")), router_bias_(tensors.at("fuse.bias")) {
    for (int b = 0; b < C::branch_count; ++b) {
      branches_.emplace_back(tensors, "branches." + std::to_string(b) + ".",
                             C::layer.head_counts[b]);
    }
  }

  void run_micro_batch(Rows<const float> x, Rows<float> y) {
    schedule_.advance(x.rows);
    typename Schedule<C>::template PerScale<float> pooled;
    typename Schedule<C>::template PerScale<const float> outputs;
    for (int b = 0; b < C::branch_count; ++b) {
      outputs[b] = pooled[b] = branches_[b].get_activations(schedule_.rows(b));
    }
    schedule_.pool(x, pooled);
    auto logits = logits_.topRows(x.rows);
    router_.forward(x, logits);
    logits.rowwise() += router_bias_.row(0);
    for (int b = 0; b < C::branch_count; ++b) branches_[b].run(pooled[b], schedule_.pooled_rows(b));
    schedule_.fuse(outputs, logits, y);
  }

  Schedule<C> schedule_{max_batch_tokens};
  Linear<> router_;
  Array router_bias_;
  Array logits_{max_batch_tokens, C::branch_count};
  std::vector<Branch> branches_;
};

}  // namespace msgla::bench
