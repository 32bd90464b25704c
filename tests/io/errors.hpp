// Assertions on the readers' errors.
#pragma once

#include <doctest/doctest.h>

#include <string>

#include "msgla/core/error.hpp"

namespace msgla::test {

/// Checks that `action` throws an Error whose message contains `fragment`.
template <class Action>
void check_error(Action action, const std::string& fragment) {
  CHECK_THROWS_WITH_AS(static_cast<void>(action()), doctest::Contains(fragment.c_str()), Error);
}

}  // namespace msgla::test
