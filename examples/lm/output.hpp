// Writes to output streams, and reports a failure with its cause.
#pragma once

#include <cerrno>
#include <iostream>
#include <string>
#include <string_view>
#include <system_error>

namespace lm {

/// Throws "NAME: cannot be written: CAUSE" if `stream` has failed. The cause is the last errno.
inline void check_output(const std::ostream& stream, const std::string& name) {
  if (!stream) {
    throw std::system_error(errno, std::generic_category(), name + ": cannot be written");
  }
}

/// Writes `text` to standard output and flushes it.
inline void write_output(std::string_view text) {
  check_output(std::cout << text << std::flush, "standard output");
}

}  // namespace lm
