// A load test's results as one web page, which has no scripts and fetches nothing.

#pragma once

#include <string>

#include "client/load/study.h"

namespace fuseline {

// `study` has at least one run.
std::string HtmlReport(const Study& study);

}  // namespace fuseline
