// A base class for doctest listeners, and the exit code of a skipped test program.
#pragma once

#include <doctest/doctest.h>

namespace msgla::test {

/// SKIP_RETURN_CODE in tests/CMakeLists.txt.
inline constexpr int skip_exit_code = 77;

/// A doctest listener that ignores every event; derive from it to handle one.
struct NullListener : doctest::IReporter {
  explicit NullListener(const doctest::ContextOptions& /*options*/) {}

  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_start() override {}
  void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
  void test_case_start(const doctest::TestCaseData& /*test*/) override {}
  void test_case_reenter(const doctest::TestCaseData& /*test*/) override {}
  void test_case_end(const doctest::CurrentTestCaseStats& /*stats*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*assertion*/) override {}
  void log_message(const doctest::MessageData& /*message*/) override {}
};

}  // namespace msgla::test
