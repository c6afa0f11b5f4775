// The server's log: one line on standard error for each event, as text or as JSON.

#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/log/log_sink.h"

namespace fuseline {

enum class LogFormat : uint8_t { kText, kJson };

// A key is a literal. A value may be any bytes, and stays within its quotes.
using LogField = std::pair<std::string_view, std::string_view>;

void WriteLog(LogFormat format, absl::LogSeverity severity, std::string_view message,
              std::initializer_list<LogField> fields = {});

// Sends Abseil's log, and so gRPC's, that way for the rest of the process.
void RedirectLog(LogFormat format, absl::LogSeverityAtLeast least);

// One line of UTF-8: control characters become spaces, and stray bytes question marks.
std::string Printable(std::string_view text);

}  // namespace fuseline
