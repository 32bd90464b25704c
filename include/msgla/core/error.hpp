// How the library reports bad input: msgla::Error, or one handler when exceptions are off.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

#include "msgla/core/finite.hpp"

namespace msgla {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Under -fno-exceptions, receives each error's message. If it returns, the program aborts.
inline void (*error_handler)(const char* message) = nullptr;

}  // namespace msgla

namespace msgla::inline MSGLA_ABI::detail {

/// Text built without the heap, so that firmware can report errors too. Longer text is truncated.
class Message {
 public:
  [[gnu::noinline]] void append(std::string_view text) {
    size_ += text.copy(&text_[size_], text_.size() - 1 - size_);
  }

  [[gnu::noinline]] MSGLA_FLATTEN void append(std::integral auto number) {
    std::array<char, 24> digits{};
    append(std::string_view(
        digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr));
  }

  /// Prints six significant digits. std::to_chars for floats would add 100 kB of tables to
  /// firmware.
  template <std::floating_point F>
  [[gnu::cold, gnu::noinline]] void append(const F& number) {
    if (is_nan(number)) {
      append("nan");
      return;
    }
    if (number < 0) append("-");
    if (!is_finite(number)) {
      append("inf");
      return;
    }
    double magnitude = number < 0 ? -static_cast<double>(number) : static_cast<double>(number);
    if (magnitude == 0) {
      append("0");
      return;
    }
    int exponent = 0;
    for (; magnitude < 1; --exponent) magnitude *= 10;
    for (; magnitude >= 9.999995; ++exponent) magnitude /= 10;
    const bool is_scientific = exponent < -4 || exponent > 5;
    const int leading_power = is_scientific ? 0 : exponent;
    auto digits = static_cast<int>(std::lround(magnitude * 1e5));
    for (int power = std::max(leading_power, 0); power >= 0 || digits != 0; --power) {
      if (power == -1) append(".");
      append(power > leading_power ? 0 : digits / 100'000);
      if (power <= leading_power) digits = digits % 100'000 * 10;
    }
    if (is_scientific) append("e"), append(exponent);
  }

  [[nodiscard]] const char* c_str() const { return text_.data(); }

 private:
  std::array<char, 1024> text_{};
  std::size_t size_ = 0;
};

[[noreturn, gnu::cold, gnu::noinline]] inline void raise_error(const Message& message) {
#ifdef __cpp_exceptions
  throw Error(message.c_str());
#else
  if (error_handler != nullptr) error_handler(message.c_str());
  std::abort();
#endif
}

/// Reports an error whose message is the given strings and numbers, joined. Nearly every call has
/// its own instantiation, so nothing is inlined into it.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  Message message;
  (message.append(parts), ...);
  raise_error(message);
}

/// Returns `value`, which must be at least 1. `name` starts the error message.
inline int check_positive(std::string_view name, int value) {
  if (value < 1) fail(name, " must be at least 1, got ", value);
  return value;
}

}  // namespace msgla::inline MSGLA_ABI::detail
