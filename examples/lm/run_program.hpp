// The entry point of each lm program: its command line and its errors.
#pragma once

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <new>
#include <optional>
#include <string>

#include "options.hpp"
#include "output.hpp"

namespace lm {

/// Replaces control characters, which a path or a file's content may bring into `cause`.
inline int report_failure(std::string cause) {
  std::ranges::replace_if(cause, [](unsigned char byte) { return byte < ' '; }, ' ');
  std::cerr << "lm: " << cause << '\n';
  return EXIT_FAILURE;
}

/// Calls `start` with the parsed options, turns any error into one line, and returns the status.
inline int run_program(int argc, const char* const* argv, void (*start)(const Options&)) {
  std::signal(SIGXFSZ, SIG_IGN);  // a write past `ulimit -f` then fails with its cause
  try {
    const std::optional<Options> options = parse_options(argc, argv, {LM_BACKEND, LM_WEIGHTS});
    if (options) start(*options);
    write_output("");  // flushes the help
    return EXIT_SUCCESS;
  } catch (const std::bad_alloc&) {
    return report_failure("out of memory");
  } catch (const std::exception& error) {
    return report_failure(error.what());
  }
}

}  // namespace lm
