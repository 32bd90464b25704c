// The entry point of every test program.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>
#include <iostream>

#include "support/data.hpp"
#include "support/null_listener.hpp"

namespace {

struct CaseCounter : msgla::test::NullListener {
  static inline int case_count = 0;

  using NullListener::NullListener;
  void test_case_start(const doctest::TestCaseData& /*test*/) override { ++case_count; }
};

REGISTER_LISTENER("case counter", 1, CaseCounter);

}  // namespace

int main(int argc, char** argv) {
  doctest::Context context(argc, argv);
  const bool has_data = !msgla::test::get_data_directory().empty();
  if (!has_data) {
    std::cerr << "MSGLA_TEST_DATA is not set: skipping the reference suite\n";
    context.addFilter("test-suite-exclude", "reference");
  }
  const int status = context.run();
  if (context.shouldExit() || CaseCounter::case_count > 0) return status;
  // A run that executes no test case never passes.
  return has_data ? EXIT_FAILURE : msgla::test::skip_exit_code;
}
