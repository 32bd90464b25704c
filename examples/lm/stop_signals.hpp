// Turns the signals that would end a training run into a request to save and stop.
#pragma once

#include <csignal>

namespace lm {

inline volatile std::sig_atomic_t is_stop_requested = 0;

/// A second SIGINT ends the process at once. The other signals stay handled, since a shell, a
/// scheduler or `timeout` may deliver each more than once.
inline void install_stop_handlers() {
  const auto request_stop = [](int signal_number) {
    is_stop_requested = 1;
    if (signal_number == SIGINT) std::signal(SIGINT, SIG_DFL);
  };
  for (const int signal_number : {SIGINT, SIGTERM, SIGXCPU}) {
    std::signal(signal_number, request_stop);
  }
  const bool is_under_nohup = std::signal(SIGHUP, SIG_IGN) == SIG_IGN;
  if (!is_under_nohup) std::signal(SIGHUP, request_stop);
  std::signal(SIGPIPE, SIG_IGN);  // the write fails instead, which TrainingLog reports
}

}  // namespace lm
