// A load test's results, for people to read in a terminal.

#pragma once

#include <string>

#include "client/load/study.h"

namespace fuseline {

// Throughput, mean batch size, errors by code, and a table of percentiles. Ends with a newline, as
// do the next three.
std::string LoadReport(const LoadResult& result);

// A table with a row for each run, and what follows it.
std::string StudyTitles();
std::string StudyRow(const StudyRun& run);
std::string StudySummary(const Study& study);

std::string ProgressLine(const LoadResult& so_far, bool warming_up);

}  // namespace fuseline
