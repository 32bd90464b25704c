// Accumulates the scores of a task's items.
#pragma once

#include <utility>
#include <vector>

#include "moments.hpp"
#include "options.hpp"
#include "report.hpp"

namespace lm {

class MetricAccumulator {
 public:
  /// `item_row` is the item's row under --each.
  void add(double score, Record item_row) {
    scores_.add(score);
    item_rows_.push_back(std::move(item_row));
  }

  /// Prints the mean score as `metric_name`, and then the fields of `extra_fields`.
  void print(const TaskOptions& task, const char* metric_name, const Record& extra_fields) const {
    Report report{{{"items", scores_.get_count()},
                   {metric_name, scores_.get_mean()},
                   {"standard_error", scores_.get_standard_error()}}};
    for (const Record::Field& field : extra_fields.get_fields()) report.summary.add(field);
    if (task.prints_items) report.tables.push_back({"each", item_rows_});
    print_report(report, task.is_json);
  }

 private:
  Moments scores_;
  std::vector<Record> item_rows_;
};

}  // namespace lm
