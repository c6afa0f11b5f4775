// Flags of the command line that need more than a line to declare.

#pragma once

#include <string>

#include "CLI/CLI.hpp"
#include "absl/time/time.h"
#include "client/client.h"
#include "client/tool/bench.h"
#include "client/tool/request.h"

namespace fuseline {

CLI::Option* AddSeconds(CLI::App& app, const std::string& name, absl::Duration& duration,
                        const std::string& help);

void AddBenchFlags(CLI::App& bench, ClientOptions& client, RequestArguments& request,
                   BenchArguments& arguments);

}  // namespace fuseline
