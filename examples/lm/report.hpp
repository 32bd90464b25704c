// A measurement's result, as JSON or as text.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <iomanip>
#include <msgla/core/finite.hpp>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "output.hpp"

namespace lm {

/// Named values in order. nlohmann::ordered_json would compile the JSON library a second time.
class Record {
 public:
  struct Field {
    const char* name;  // an identifier, so JSON needs no escapes
    nlohmann::json value;
  };

  Record(std::initializer_list<Field> fields) : fields_(fields) {}

  void add(const Field& field) { fields_.push_back(field); }
  [[nodiscard]] const std::vector<Field>& get_fields() const { return fields_; }

 private:
  std::vector<Field> fields_;
};

/// At least one row. All rows have the same names.
struct Table {
  const char* name;
  std::vector<Record> rows;
};

struct Report {
  Record summary;
  std::vector<Table> tables{};
};

/// The members of a JSON object, without its braces.
inline std::string format_members(const Record& record) {
  std::ostringstream text;
  const char* separator = "";
  for (const auto& [name, value] : record.get_fields()) {
    text << separator << '"' << name << "\":" << value;
    separator = ",";
  }
  return text.str();
}

inline void print_json(const Report& report) {
  std::ostringstream text;
  text << '{' << format_members(report.summary);
  for (const auto& [name, rows] : report.tables) {
    text << ",\"" << name << "\":[";
    for (std::size_t i = 0; i < rows.size(); ++i) {
      text << (i == 0 ? "{" : ",{") << format_members(rows[i]) << '}';
    }
    text << ']';
  }
  text << "}\n";
  write_output(text.str());
}

inline std::string format_cell(const nlohmann::json& value) {
  std::ostringstream text;
  if (value.is_number_float() && msgla::is_finite(value.get<double>())) {
    text << std::fixed << std::setprecision(4) << value.get<double>();
  } else if (value.is_array()) {
    for (const nlohmann::json& element : value) {
      text << ' ' << std::setprecision(5) << element.get<double>();
    }
  } else {
    text << value;
  }
  return text.str();
}

inline void print_table(const Table& table) {
  const std::vector<Record::Field>& columns = table.rows.front().get_fields();
  std::vector<std::string> lines(table.rows.size() + 1);
  for (std::size_t column = 0; column < columns.size(); ++column) {
    std::vector<std::string> cells{columns[column].name};
    std::size_t width = cells.back().size();
    for (const Record& row : table.rows) {
      cells.push_back(format_cell(row.get_fields()[column].value));
      width = std::max(width, cells.back().size());
    }
    for (std::size_t i = 0; i < cells.size(); ++i) {
      lines[i].append(width + 2 - cells[i].size(), ' ').append(cells[i]);
    }
  }
  write_output(std::string(table.name) + ":\n");
  for (const std::string& line : lines) write_output(line + '\n');
}

inline void print_report(const Report& report, bool is_json) {
  if (is_json) {
    print_json(report);
    return;
  }
  for (const auto& [name, value] : report.summary.get_fields()) {
    write_output(std::string(name) + ": " + value.dump() + '\n');
  }
  for (const Table& table : report.tables) print_table(table);
}

}  // namespace lm
