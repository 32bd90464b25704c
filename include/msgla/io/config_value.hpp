// The value of one key of config.json, and its comparison with a compiled config.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "msgla/core/spec.hpp"
#include "msgla/io/json_field.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

struct CompiledConfig {
  LayerSpec layer;
  ModelSpec model;  // all zero for a single layer
};

/// Each `expect` function fails with the key, its value and the compiled value if they differ.
/// A value that the file only implies is followed by `unit` in the message.
struct ConfigValue {
  JsonField field;  // as the file has it
  Json json;        // with the default applied

  [[nodiscard]] double get_number() const { return json.get<double>(); }

  void expect(const Json& compiled, std::string_view unit = "") const {
    if (json != compiled && json == field.get_json()) {
      field.reject("the compiled config has ", compiled.dump());
    }
    expect_derived(json, compiled, unit);
  }

  void expect_list(std::span<const int> compiled, std::string_view unit) const {
    expect(std::vector(compiled.begin(), compiled.end()), unit);
  }

  /// The library computes with such a value in float, and some writers round it to float.
  void expect_float(double compiled) const {
    if (json.is_null() || static_cast<float>(get_number()) != static_cast<float>(compiled)) {
      expect(compiled);
    }
  }

  /// For a factor that gives the channels of all heads.
  void expect_head_dim(const LayerSpec& layer, int compiled) const {
    const auto channel_count = static_cast<int>(layer.hidden * get_number());
    expect_derived(channel_count / layer.count_heads(), compiled, " channels per head");
  }

  /// `derived` is computed from the value.
  void expect_derived(const Json& derived, const Json& compiled, std::string_view unit) const {
    if (derived == compiled) return;
    field.reject("that means ", derived.dump(), unit, " and the compiled config has ",
                 compiled.dump());
  }
};

}  // namespace msgla::inline MSGLA_ABI::detail::io
