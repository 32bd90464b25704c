// Reads JSON Lines files.
#pragma once

#include <concepts>
#include <filesystem>
#include <sstream>
#include <string>

#include "msgla/core/error.hpp"
#include "msgla/io/json.hpp"
#include "msgla/io/text_file.hpp"

namespace msgla::inline MSGLA_ABI {

/// Calls `visit(value, line_number)` for each line that is not blank. An empty file is an error.
template <std::invocable<const JsonField&, int> Visit>
void for_each_json_line(const std::filesystem::path& path, Visit visit) {
  std::istringstream lines(read_text_file(path));
  bool is_empty = true;
  std::string line;
  for (int line_number = 1; std::getline(lines, line); ++line_number) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const detail::io::JsonDocument document(path.string() + ", line " + std::to_string(line_number),
                                            line);
    visit(document.get_root(), line_number);
    is_empty = false;
  }
  if (is_empty) detail::fail(path.string(), ": is empty");
}

}  // namespace msgla::inline MSGLA_ABI
