// A load test's result, for people to read.

#pragma once

#include <string>

#include "client/load.h"

namespace fuseline {

// Throughput, mean batch size, errors by code, and a table of percentiles. Ends with a newline.
std::string LoadReport(const LoadResult& result);

}  // namespace fuseline
