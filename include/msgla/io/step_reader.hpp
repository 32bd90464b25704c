// Reads the steps of one component of a tokenizer.json, such as its normalizer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "msgla/io/json.hpp"

namespace msgla::inline MSGLA_ABI::detail::io {

/// Consumes the steps of a component in order. A component is null, one step, or a Sequence.
class StepReader {
 public:
  /// A Sequence lists its steps under `list_key`.
  StepReader(JsonField component, std::string_view list_key) : component_(std::move(component)) {
    if (!component_.is_set()) return;
    if (component_["type"].get_json() != "Sequence") {
      steps_.push_back(component_);
      return;
    }
    const JsonField list = component_[list_key];
    for (std::size_t i = 0; i < list.size(); ++i) steps_.push_back(list.at(i));
  }

  [[nodiscard]] bool contains_type(const char* type) const {
    return std::ranges::any_of(steps_, [&](auto& step) { return step["type"].get_json() == type; });
  }

  /// Consumes and returns the next step if it has this type.
  std::optional<JsonField> accept_type(const char* type) {
    if (index_ == steps_.size() || steps_[index_]["type"].get_json() != type) return std::nullopt;
    return steps_[index_++];
  }

  /// Consumes the next step if it equals the JSON text `step`.
  bool accept(const char* step) {
    if (index_ == steps_.size() || steps_[index_].get_json() != parse_json_literal(step)) {
      return false;
    }
    ++index_;
    return true;
  }

  /// Fails if a step remains, or `is_complete` is false. `implemented` lists the accepted forms.
  void finish(const char* implemented, bool is_complete = true) const {
    if (index_ < steps_.size()) steps_[index_].reject("msgla implements only ", implemented);
    if (!is_complete) component_.reject("msgla implements only ", implemented);
  }

 private:
  JsonField component_;
  std::vector<JsonField> steps_;
  std::size_t index_ = 0;
};

}  // namespace msgla::inline MSGLA_ABI::detail::io
