// The oracle's gradients: of the operator, and of a layer with the default options and no padding.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "oracle/oracle.hpp"

namespace oracle {

struct GlaGradients {
  Matrix q, k, v, log_gate;
};

/// `d_state` holds the gradient of the final state, and receives that of the initial state.
inline GlaGradients gla_backward(const Matrix& q, const Matrix& k, const Matrix& v,
                                 const Matrix& log_gate, std::size_t key_dim, const Matrix& state,
                                 const Matrix& d_out, Matrix& d_state) {
  const std::size_t value_dim = state[0].size();
  const double scale = 1 / std::sqrt(static_cast<double>(key_dim));
  const auto zeros_like = [](const Matrix& like) { return map(like, [](double) { return 0.0; }); };
  GlaGradients d{zeros_like(q), zeros_like(k), zeros_like(v), zeros_like(log_gate)};
  for (std::size_t key = 0; key < state.size(); ++key) {
    const Matrix decay = map(slice_columns(log_gate, key, 1), [](double x) { return std::exp(x); });
    for (std::size_t c = 0; c < value_dim; ++c) {
      const std::size_t column = key / key_dim * value_dim + c;
      Vector state_history{state[key][c]};
      for (std::size_t t = 0; t < q.size(); ++t) {
        state_history.push_back(decay[t][0] * state_history[t] + k[t][key] * v[t][column]);
      }
      double& d_element = d_state[key][c];
      for (std::size_t t = q.size(); t-- > 0;) {
        d_element += scale * q[t][key] * d_out[t][column];
        d.q[t][key] += scale * d_out[t][column] * state_history[t + 1];
        d.k[t][key] += d_element * v[t][column];
        d.v[t][column] += d_element * k[t][key];
        d_element *= decay[t][0];
        d.log_gate[t][key] += d_element * state_history[t];
      }
    }
  }
  return d;
}

/// Accumulates the gradients of named weights.
class LayerBackward {
 public:
  std::map<std::string, Vector> gradients;

  /// Returns dx.
  Matrix run(const Options& options, const Tensors& w, const Matrix& x, const Matrix& dy) {
    const Mask no_padding(x.size(), true);
    const Matrix logits = linear(x, w["fuse.weight"], w["fuse.bias"]);
    Matrix dots = logits;
    Matrix dx = zeros(x.size(), x[0].size());
    for (std::size_t b = 0; b < options.scales.size(); ++b) {
      const std::size_t scale = options.scales[b];
      const Tensors branch_weights = w.with_prefix("branches." + std::to_string(b));
      const Pooled pooled = pool(x, no_padding, scale);
      const Matrix held = hold(forward_branch(options, branch_weights, pooled.rows), pooled,
                               no_padding, scale, x[0].size());
      Matrix d_rows = zeros(pooled.rows.size(), x[0].size());
      for (std::size_t t = 0; t < x.size(); ++t) {
        dots[t][b] = dot(dy[t], held[t]);
        if (t + 1 >= scale) add(d_rows[(t + 1) / scale - 1], dy[t], softmax(logits[t])[b]);
      }
      const Matrix du = branch_backward(options, branch_weights, pooled.rows, d_rows);
      for (std::size_t t = 0; t < du.size() * scale; ++t) {
        add(dx[t], du[t / scale], 1 / static_cast<double>(scale));
      }
    }
    for (std::size_t t = 0; t < x.size(); ++t) {
      const Vector weights = softmax(logits[t]);
      const double mean = dot(weights, dots[t]);
      for (std::size_t b = 0; b < weights.size(); ++b)
        dots[t][b] = weights[b] * (dots[t][b] - mean);
    }
    add_rows(w.prefix + "fuse.bias", dots, dots[0].size());
    return zip(dx, linear_backward(w, "fuse.weight", x, dots), std::plus{});
  }

 private:
  static void add(Vector& destination, const Vector& source, double weight) {
    destination.resize(source.size());
    for (std::size_t i = 0; i < source.size(); ++i) destination[i] += weight * source[i];
  }

  void add_rows(const std::string& name, const Matrix& terms, std::size_t width) {
    for (const Vector& row : reshape(flatten(terms), width)) add(gradients[name], row, 1);
  }

  Matrix linear_backward(const Tensors& w, const std::string& name, const Matrix& x,
                         const Matrix& dy) {
    const Matrix weight = reshape(w[name], x[0].size());
    Matrix d_weight(weight.size());
    Matrix dx(x.size());
    for (std::size_t t = 0; t < x.size(); ++t) {
      for (std::size_t o = 0; o < weight.size(); ++o) {
        add(d_weight[o], x[t], dy[t][o]);
        add(dx[t], weight[o], dy[t][o]);
      }
    }
    add(gradients[w.prefix + name], flatten(d_weight), 1);
    return dx;
  }

  Matrix branch_backward(const Options& options, const Tensors& w, const Matrix& u,
                         const Matrix& dy) {
    const std::size_t width = options.value_dim;
    const auto multiply = [](const Matrix& a, const Matrix& b) {
      return zip(a, b, std::multiplies{});
    };
    const Matrix q = linear(u, w["q_proj.weight"]);
    const Matrix k = linear(u, w["k_proj.weight"]);
    const Matrix v = linear(u, w["v_proj.weight"]);
    const Matrix g = linear(u, w["g_proj.weight"]);
    const Matrix low_rank = linear(u, w["gk_proj.0.weight"]);
    const Matrix logits = linear(low_rank, w["gk_proj.1.weight"], w["gk_proj.1.bias"]);
    const Matrix log_gate = map(logits, [](double x) { return log_sigmoid(x) / 16; });
    const Matrix zero_state = zeros(q[0].size(), width);
    Matrix state = zero_state;
    const Matrix o = gla(q, k, v, log_gate, options.key_dim, state);
    const Vector weight = w["g_norm_swish_gate.weight"];
    const Matrix normed = rms_norm(o, width, weight, options.eps);

    const Matrix d_gated = linear_backward(w, "o_proj.weight", multiply(normed, map(g, silu)), dy);
    const Matrix dg = multiply(multiply(d_gated, normed),
                               map(g, [](double x) { return sigmoid(x) * (1 + x * sigmoid(-x)); }));
    const Matrix d_normed = multiply(d_gated, map(g, silu));
    add_rows(w.prefix + "g_norm_swish_gate.weight",
             multiply(d_normed, rms_norm(o, width, {}, options.eps)), width);
    const Matrix heads = reshape(flatten(o), width);
    Matrix d_heads = multiply(reshape(flatten(d_normed), width), Matrix(heads.size(), weight));
    for (std::size_t i = 0; i < heads.size(); ++i) {
      const double mean_square = dot(heads[i], heads[i]) / static_cast<double>(width) + options.eps;
      add(d_heads[i], heads[i],
          -dot(d_heads[i], heads[i]) / static_cast<double>(width) / mean_square);
      for (double& value : d_heads[i]) value /= std::sqrt(mean_square);
    }
    Matrix d_state = zero_state;
    const GlaGradients d = gla_backward(q, k, v, log_gate, options.key_dim, zero_state,
                                        reshape(flatten(d_heads), o[0].size()), d_state);
    const Matrix d_logits =
        multiply(d.log_gate, map(logits, [](double x) { return sigmoid(-x) / 16; }));
    add_rows(w.prefix + "gk_proj.1.bias", d_logits, d_logits[0].size());
    Matrix du = linear_backward(w, "gk_proj.0.weight", u,
                                linear_backward(w, "gk_proj.1.weight", low_rank, d_logits));
    for (const auto& [name, d_projected] :
         {std::pair{"q", d.q}, {"k", d.k}, {"v", d.v}, {"g", dg}}) {
      du = zip(du, linear_backward(w, name + std::string("_proj.weight"), u, d_projected),
               std::plus{});
    }
    return du;
  }
};

}  // namespace oracle
