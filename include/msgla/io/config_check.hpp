// Compares a config.json with a compiled config, by the table in config_keys.hpp. The rules' bounds
// need no check here: a value outside them differs from every compiled config.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "msgla/core/config.hpp"
#include "msgla/core/error.hpp"
#include "msgla/core/spec.hpp"
#include "msgla/io/config_keys.hpp"
#include "msgla/io/config_value.hpp"
#include "msgla/io/json.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

inline bool is_plain_gla(const JsonField& config) {
  return config["model_type"].get_json() == "gla";
}

/// The value of a `field` that is not null. `values` holds those of the earlier keys.
inline Json read_typed_value(const JsonField& field, const Json& rule, const Json& values) {
  const Json& type = rule.at("type");
  if (type == "null") field.require_one_of({nullptr});
  if (rule.contains("enum")) field.require_one_of(rule.at("enum").get<std::vector<Json>>());
  if (rule.contains("equals")) field.require_one_of({values.at(rule.value("equals", ""))});
  if (type == "string") return field.get_text();
  if (type == "integer") return field.get_int(rule.value("min", 1));
  if (type == "scales" || type == "head_counts") return field.get_ints(1);
  const double number = field.get_number();
  if (type == "factor" && !(number > 0 && number * values.value("hidden_size", 1) < 1e9)) {
    field.reject("it must be positive, and give a width below 1000000000");
  }
  return number;
}

inline Json split_heads_evenly(int head_count, int branch_count) {
  Json head_counts;
  for (int b = 0; b < branch_count; ++b) {
    head_counts.push_back(compute_even_head_count(head_count, branch_count, b));
  }
  return head_counts;
}

/// The value of the key that `rule` describes. `values` holds those of the earlier keys.
inline ConfigValue read_config_value(const JsonField& config, const Json& rule,
                                     const Json& values) {
  JsonField field = config[rule.value("key", "")];
  if (!field.is_set() && rule.contains("alias") && config[rule.value("alias", "")].is_set()) {
    field = config[rule.value("alias", "")];
  }
  if (rule.contains("gla") && is_plain_gla(config)) return {config["model_type"], rule.at("gla")};
  if (rule.at("type") == "boolean") return {field, field.get_flag_or(rule.value("default", false))};
  if (field.is_set()) return {field, read_typed_value(field, rule, values)};
  if (rule.at("type") == "head_counts") {
    const auto branch_count = static_cast<int>(values.at("scales").size());
    return {field, split_heads_evenly(values.value("num_heads", 0), branch_count)};
  }
  return {field, rule.value("default", Json())};
}

/// The value of a key whose type and default depend on no other key.
inline Json read_config_key(const JsonField& config, std::string_view key) {
  for (const ConfigKey& entry : config_keys) {
    const Json rule = parse_json_literal(entry.rule);
    if (rule.value("key", "") == key) return read_config_value(config, rule, Json::object()).json;
  }
  fail("config.json has no rule for the key ", key);
}

inline bool is_key_ignored(const JsonField& config, const Json& rule, const Json& values) {
  const auto is_true = [&](const char* condition) {
    const Json value = values.value(rule.value(condition, ""), Json());
    return !value.is_null() && value != Json(false) && value != 0;
  };
  return (rule.contains("when") && !is_true("when")) || is_true("unless") ||
         (rule.contains("gla") && rule.at("gla").is_null() && is_plain_gla(config));
}

/// Fails at the first key that differs from the compiled config. A single layer has no `model`.
inline void check_config(const JsonField& config, const LayerSpec& layer,
                         const std::optional<ModelSpec>& model) {
  const CompiledConfig compiled{layer, model.value_or(ModelSpec{})};
  Json values = Json::object();
  for (const ConfigKey& entry : config_keys) {
    const Json rule = parse_json_literal(entry.rule);
    if (is_key_ignored(config, rule, values)) continue;
    const ConfigValue value = read_config_value(config, rule, values);
    if (const std::string key = rule.value("excludes", "");
        values.value(key, 0) != 0 && value.json != 0) {
      value.field.reject("that needs ", key, " 0, not ", values.value(key, 0));
    }
    if (entry.compare != nullptr) entry.compare(value, compiled);
    values[rule.value("key", "")] = value.json;
  }
}

template <AnyConfig C>
constexpr std::optional<ModelSpec> get_model_spec() {
  if constexpr (AnyModelConfig<C>) return C::model;
  return std::nullopt;
}

template <AnyConfig C>
void check_config_file(const std::filesystem::path& directory) {
  const JsonDocument config(directory / "config.json");
  check_config(config.get_root(), C::layer, get_model_spec<C>());
}

}  // namespace msgla::inline MSGLA_ABI::detail::io
