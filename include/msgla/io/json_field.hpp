// Typed access to JSON, whose errors name the file, the key and the value.
#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "msgla/core/error.hpp"
#include "msgla/core/finite.hpp"

namespace msgla::inline MSGLA_ABI {
namespace detail::io {

using Json = nlohmann::json;

}  // namespace detail::io

/// A value in a JSON document, which must outlive it. A missing key reads as null. Each accessor
/// fails if the value has another type.
class JsonField {
  using Json = detail::io::Json;

 public:
  /// `value` is null for a missing key. `file` and `key` name it in errors.
  JsonField(const Json* value, std::string_view file, std::string key)
      : value_(value), file_(file), key_(std::move(key)) {}

  [[nodiscard]] bool is_missing() const { return value_ == nullptr; }
  [[nodiscard]] bool is_set() const { return !get_json().is_null(); }

  [[nodiscard]] const Json& get_json() const {
    static const Json null;
    return is_missing() ? null : *value_;
  }

  [[nodiscard]] const Json& get_object() const {
    if (!get_json().is_object()) reject("it must be an object");
    return get_json();
  }

  /// The member `key` of an object.
  [[nodiscard]] JsonField operator[](std::string_view key) const {
    const auto found = get_object().find(key);
    return make_member(key, found == get_json().end() ? nullptr : &*found);
  }

  /// Calls `visit(key, field)` for each member of an object.
  template <std::invocable<const std::string&, JsonField> Visit>
  void for_each_member(Visit visit) const {
    for (const auto& item : get_object().items()) {
      visit(item.key(), make_member(item.key(), &item.value()));
    }
  }

  /// The length of a list.
  [[nodiscard]] std::size_t size() const {
    if (!get_json().is_array()) reject("it must be a list");
    return get_json().size();
  }

  /// An element of a list. It is missing if `index` is out of range.
  [[nodiscard]] JsonField at(std::size_t index) const {
    const Json* value = index < size() ? &get_json()[index] : nullptr;
    return {value, file_, key_ + "[" + std::to_string(index) + "]"};
  }

  [[nodiscard]] const std::string& get_text() const {
    if (!get_json().is_string()) reject("it must be a string");
    return get_json().get_ref<const std::string&>();
  }

  [[nodiscard]] double get_number() const {
    if (!get_json().is_number()) reject("it must be a number");
    const auto value = get_json().get<double>();
    if (!is_finite(value)) reject("it must be finite");  // -ffast-math removes the parser's check
    return value;
  }

  /// An integer in [min, max]; 1.0 counts as 1. The bounds must be exact as doubles.
  [[nodiscard]] std::int64_t get_int64(std::int64_t min, std::int64_t max) const {
    const double value = get_number();
    if (value != std::floor(value) || value < static_cast<double>(min) ||
        value > static_cast<double>(max)) {
      reject("it must be an integer from ", min, " to ", max);
    }
    return static_cast<std::int64_t>(value);
  }

  [[nodiscard]] int get_int(int min, int max = std::numeric_limits<int>::max()) const {
    return static_cast<int>(get_int64(min, max));
  }

  /// A list of integers, each at least `min`.
  [[nodiscard]] std::vector<int> get_ints(int min) const {
    std::vector<int> values(size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = at(i).get_int(min);
    return values;
  }

  /// `fallback` is for a missing or null key.
  [[nodiscard]] std::string get_text_or(const char* fallback) const {
    return is_set() ? get_text() : fallback;
  }

  /// `fallback` is for a missing key. Null is false, as it is in Python.
  [[nodiscard]] bool get_flag_or(bool fallback) const {
    if (!is_set()) return is_missing() && fallback;
    if (!get_json().is_boolean()) reject("it must be true or false");
    return get_json().get<bool>();
  }

  /// Rejects any value that is not in the list `implemented`.
  void require_one_of(const std::vector<Json>& implemented) const {
    std::string choices;
    for (const Json& choice : implemented) {
      if (get_json() == choice) return;
      choices += (choices.empty() ? "" : " or ") + choice.dump();
    }
    reject("msgla implements only ", choices);
  }

  /// Fails with "FILE: KEY is VALUE, but REASON".
  template <class... Parts>
  [[noreturn]] void reject(const Parts&... reason) const {
    detail::fail(format_error_prefix(), reason...);
  }

 private:
  /// Of a key or a value in a message. Each element of a list has a copy of the list's key.
  static constexpr std::size_t max_quoted_size = 200;

  [[nodiscard]] JsonField make_member(std::string_view key, const Json* value) const {
    return {value, file_, (key_.empty() ? "" : key_ + ".").append(key.substr(0, max_quoted_size))};
  }

  [[nodiscard]] std::string format_error_prefix() const {
    // Escaped to ASCII, so that truncation cannot split a character.
    std::string value = is_missing() ? "missing" : get_json().dump(-1, ' ', /*ensure_ascii=*/true);
    if (value.size() > max_quoted_size) value.replace(max_quoted_size, value.size(), "...");
    return std::string(file_) + ": " + (key_.empty() ? "the content" : key_) + " is " + value +
           ", but ";
  }

  const Json* value_;
  std::string_view file_;
  std::string key_;
};

}  // namespace msgla::inline MSGLA_ABI
