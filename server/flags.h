// The server's settings, from its command line, its environment and its config file.

#pragma once

#include <variant>

#include "absl/base/log_severity.h"
#include "absl/time/time.h"
#include "server/server.h"

namespace fuseline {

struct Settings {
  ServerOptions server;
  absl::LogSeverityAtLeast log_level = absl::LogSeverityAtLeast::kInfo;
  absl::Duration shutdown_grace = absl::Seconds(3);
  absl::Duration shutdown_timeout = absl::Seconds(25);
};

// Or else it has printed help or an error, and gives the status to exit with.
std::variant<Settings, int> ParseSettings(int argc, char** argv);

}  // namespace fuseline
