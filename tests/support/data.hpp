// The reference data, which lives outside the repository.
#pragma once

#include <cstdlib>
#include <filesystem>

namespace msgla::test {

/// The directory that MSGLA_TEST_DATA names; empty if it is not set.
inline std::filesystem::path get_data_directory() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no test changes the environment
  const char* directory = std::getenv("MSGLA_TEST_DATA");
  return directory == nullptr ? "" : directory;
}

}  // namespace msgla::test
