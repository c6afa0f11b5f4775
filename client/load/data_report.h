// A load test's results, for programs to read. docs/load-testing.md describes the fields.

#pragma once

#include <string>

#include "client/load/study.h"

namespace fuseline {

std::string JsonReport(const Study& study);

// A row for each run. Text that a spreadsheet would take for a formula gets an apostrophe first.
std::string CsvReport(const Study& study);

}  // namespace fuseline
