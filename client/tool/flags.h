// Flags of the command line that need more than a line to declare.

#pragma once

#include "CLI/CLI.hpp"
#include "client/tool/bench.h"
#include "client/tool/request.h"
#include "fuseline/client.h"

namespace fuseline {

// No flag takes a secret itself, which `ps` would show.
void AddCredentialFlags(CLI::App& app, Credentials& credentials);

void AddBenchFlags(CLI::App& bench, ClientOptions& client, RequestArguments& request,
                   BenchArguments& arguments);

}  // namespace fuseline
