// The method in fp64, as a token-by-token recurrence over a complete sequence. It shares no code
// with the library.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "oracle/matrix.hpp"

namespace oracle {

using Mask = std::vector<bool>;

/// What the earlier calls on one stream computed, by tensor prefix. Later calls do not recompute
/// it, so it is a constant to a finite difference.
struct History {
  std::map<std::string, Matrix> rows;
  std::map<std::string, Mask> masks;
};

/// How the integer formats round a GEMM's inputs: to levels of at most 127, in groups.
struct InputQuantization {
  std::size_t group_size = 0;  // 0 for no rounding
  bool limits_pairs = false;   // inputs 2i and 2i + 1 sum to at most 126 levels

  [[nodiscard]] double compute_scale(std::span<const double> group) const {
    double scale = std::numeric_limits<double>::min();
    for (std::size_t i = 0; i < group.size(); ++i) {
      const double pair_sum = group[i] + ((i ^ 1U) < group.size() ? group[i ^ 1U] : 0);
      scale =
          std::max({scale, std::abs(group[i]) / 127, limits_pairs ? std::abs(pair_sum) / 126 : 0});
    }
    return scale;
  }
};

struct Options {
  std::vector<int> scales;
  std::size_t key_dim = 0;
  std::size_t value_dim = 0;
  bool last_token = false;  // pools a window to its last token, not to its mean
  bool mean_fusion = false;
  std::function<double(double)> feature_map = std::identity{};
  double clamp_min = std::numeric_limits<double>::lowest();
  double eps = 1e-6;
  InputQuantization quantization{};
  History* history = nullptr;  // null for a zero initial state
};

/// The tensors under one prefix of a checkpoint. A missing tensor is empty, which disables its op.
struct Tensors {
  const std::map<std::string, Vector>* tensors_by_name;
  std::string prefix{};

  Vector operator[](const std::string& name) const {
    return tensors_by_name->contains(prefix + name) ? tensors_by_name->at(prefix + name) : Vector{};
  }

  [[nodiscard]] Tensors with_prefix(const std::string& name) const {
    return {tensors_by_name, prefix + name + "."};
  }
};

/// A GEMM whose inputs the integer formats quantize: all but those of the gates, the router and the
/// input projection.
inline Matrix quantized_linear(const Options& options, Matrix x, const Vector& weight) {
  const std::size_t group_size = options.quantization.group_size;
  for (Vector& row : x) {
    for (std::size_t first = 0; group_size > 0 && first < row.size(); first += group_size) {
      const std::span group =
          std::span(row).subspan(first, std::min(group_size, row.size() - first));
      const double scale = options.quantization.compute_scale(group);
      for (double& value : group) value = scale * std::nearbyint(value / scale);
    }
  }
  return linear(x, weight);
}

/// `state` is [heads * key_dim, value_dim].
inline Matrix gla(const Matrix& q, const Matrix& k, const Matrix& v, const Matrix& log_gate,
                  std::size_t key_dim, Matrix& state) {
  const std::size_t value_dim = state[0].size();
  Matrix out = zeros(v.size(), state.size() / key_dim * value_dim);
  for (std::size_t t = 0; t < q.size(); ++t) {
    for (std::size_t key = 0; key < state.size(); ++key) {
      const double decay = std::exp(log_gate[t][key]);
      const double query = q[t][key] / std::sqrt(static_cast<double>(key_dim));
      for (std::size_t c = 0; c < value_dim; ++c) {
        const std::size_t column = key / key_dim * value_dim + c;
        state[key][c] = decay * state[key][c] + k[t][key] * v[t][column];
        out[t][column] += query * state[key][c];
      }
    }
  }
  return out;
}

/// Pooling windows on the grid of positions. A fully masked window gives no row.
struct Pooled {
  Matrix rows;
  std::vector<int> row_by_window;  // -1 for none
};

inline Pooled pool(const Matrix& x, const Mask& mask, std::size_t scale, bool last_token = false) {
  Pooled pooled;
  for (std::size_t first = 0; first + scale <= x.size(); first += scale) {
    Vector sum(x[0].size());
    int token_count = 0;
    for (std::size_t t = first; t < first + scale; ++t) {
      if (!mask[t]) continue;
      token_count = last_token ? 1 : token_count + 1;
      for (std::size_t c = 0; c < sum.size(); ++c) sum[c] = x[t][c] + (last_token ? 0 : sum[c]);
    }
    for (double& value : sum) value /= std::max(token_count, 1);
    pooled.row_by_window.push_back(token_count > 0 ? static_cast<int>(pooled.rows.size()) : -1);
    if (token_count > 0) pooled.rows.push_back(sum);
  }
  return pooled;
}

inline Matrix hold(const Matrix& y, const Pooled& pooled, const Mask& mask, std::size_t scale,
                   std::size_t width) {
  Matrix held = zeros(mask.size(), width);
  for (std::size_t t = scale - 1; t < mask.size(); ++t) {
    const int row = pooled.row_by_window[(t - scale + 1) / scale];
    if (mask[t] && row >= 0) held[t] = y[row];
  }
  return held;
}

inline Matrix fuse(const std::vector<Matrix>& held, const Matrix& logits, const Mask& mask) {
  Matrix out = map(held[0], [](double) { return 0.0; });
  for (std::size_t t = 0; t < out.size(); ++t) {
    if (!mask[t]) continue;
    const Vector weights = softmax(logits[t]);
    for (std::size_t b = 0; b < held.size(); ++b) {
      for (std::size_t c = 0; c < out[t].size(); ++c) out[t][c] += weights[b] * held[b][t][c];
    }
  }
  return out;
}

inline Matrix convolve(const Matrix& x, const Vector& taps) {
  if (taps.empty() || x.empty()) return x;
  const std::size_t tap_count = taps.size() / x[0].size();
  Matrix y = zeros(x.size(), x[0].size());
  for (std::size_t t = 0; t < x.size(); ++t) {
    for (std::size_t lag = 0; lag < tap_count && lag <= t; ++lag) {
      for (std::size_t c = 0; c < y[t].size(); ++c) {
        y[t][c] += x[t - lag][c] * taps[c * tap_count + tap_count - 1 - lag];
      }
    }
  }
  return map(y, silu);
}

inline Matrix compute_log_gates(const Options& options, const Tensors& w, const Matrix& u) {
  const Matrix logits =
      linear(linear(u, w["gk_proj.0.weight"]), w["gk_proj.1.weight"], w["gk_proj.1.bias"]);
  return map(logits,
             [&](double logit) { return std::max(log_sigmoid(logit) / 16, options.clamp_min); });
}

inline Matrix forward_branch(const Options& options, const Tensors& w, const Matrix& u) {
  History no_history;
  History& history = options.history != nullptr ? *options.history : no_history;
  const auto project_input = [&](const std::string& name) {
    Matrix& projected = history.rows[w.prefix + name];
    append(projected, quantized_linear(options, u, w[name + "_proj.weight"]));
    return slice_last(convolve(projected, w[name + "_conv1d.weight"]), u.size());
  };
  Matrix& state = history.rows[w.prefix + "state"];
  if (state.empty()) state = zeros(w["gk_proj.1.bias"].size(), options.value_dim);
  Matrix o = gla(map(project_input("q"), options.feature_map),
                 map(project_input("k"), options.feature_map), project_input("v"),
                 compute_log_gates(options, w, u), options.key_dim, state);
  o = rms_norm(o, options.value_dim, w["g_norm_swish_gate.weight"], options.eps);
  if (const Vector gate = w["g_proj.weight"]; !gate.empty()) {
    o = zip(o, map(quantized_linear(options, u, gate), silu), std::multiplies{});
  }
  return quantized_linear(options, o, w["o_proj.weight"]);
}

/// One sequence. A mask has the semantics of Padding::grid.
inline Matrix forward_layer(const Options& options, const Tensors& w, const Matrix& x,
                            Mask mask = {}) {
  if (x.empty()) return {};
  mask.resize(x.size(), true);
  History no_history;
  History& history = options.history != nullptr ? *options.history : no_history;
  Matrix& stream = history.rows[w.prefix + "x"];
  append(stream, x);
  Mask& stream_mask = history.masks[w.prefix];
  stream_mask.insert(stream_mask.end(), mask.begin(), mask.end());
  std::vector<Matrix> held;
  for (const int scale : options.scales) {
    const Pooled pooled = pool(stream, stream_mask, scale, options.last_token);
    const Tensors branch = w.with_prefix("branches." + std::to_string(held.size()));
    Matrix& y = history.rows[branch.prefix + "y"];
    append(y,
           forward_branch(options, branch, slice_last(pooled.rows, pooled.rows.size() - y.size())));
    held.push_back(slice_last(hold(y, pooled, stream_mask, scale, x[0].size()), x.size()));
  }
  return fuse(held,
              options.mean_fusion ? zeros(x.size(), held.size())
                                  : linear(x, w["fuse.weight"], w["fuse.bias"]),
              mask);
}

inline Matrix zero_masked_rows(Matrix x, const Mask& mask) {
  for (std::size_t t = 0; t < mask.size(); ++t) {
    if (!mask[t]) x[t].assign(x[t].size(), 0);
  }
  return x;
}

/// All blocks, and the final norm.
inline Matrix forward_blocks(const Options& options, const Tensors& w, Matrix h, const Mask& mask) {
  const auto norm = [&](const Vector& weight) {
    return rms_norm(h, weight.size(), weight, options.eps);
  };
  for (int i = 0;; ++i) {
    const Tensors block = w.with_prefix("model.layers." + std::to_string(i));
    if (block["attn_norm.weight"].empty()) return norm(w["model.norm.weight"]);
    const Matrix y =
        forward_layer(options, block.with_prefix("attn"), norm(block["attn_norm.weight"]), mask);
    h = zip(h, y, std::plus{});
    const Matrix z = norm(block["mlp_norm.weight"]);
    const Matrix intermediate =
        zip(map(quantized_linear(options, z, block["mlp.gate_proj.weight"]), silu),
            quantized_linear(options, z, block["mlp.up_proj.weight"]), std::multiplies{});
    h = zip(h, quantized_linear(options, intermediate, block["mlp.down_proj.weight"]), std::plus{});
  }
}

/// The blocks, between any input and output projections. A mask has the semantics of Padding::grid.
inline Matrix forward_stack(const Options& options, const Tensors& w, Matrix h,
                            const Mask& mask = {}) {
  if (const Vector weight = w["input_proj.weight"]; !weight.empty()) {
    h = linear(h, weight, w["input_proj.bias"]);
  }
  h = forward_blocks(options, w, zero_masked_rows(h, mask), mask);
  if (const Vector weight = w["output_proj.weight"]; !weight.empty()) {
    h = zip(quantized_linear(options, h, weight), Matrix(h.size(), w["output_proj.bias"]),
            std::plus{});
  }
  return zero_masked_rows(h, mask);
}

inline Matrix compute_logits(const Options& options, const Tensors& w,
                             const std::vector<int>& tokens) {
  const Vector embeddings = w["model.embeddings.weight"];
  const Matrix table = reshape(embeddings, w["model.norm.weight"].size());
  Matrix h;
  for (const int token : tokens) h.push_back(table[token]);
  const Vector head = w["lm_head.weight"];
  return quantized_linear(options, forward_stack(options, w, h), head.empty() ? embeddings : head);
}

}  // namespace oracle
