// The tool's subcommands, which docs/cli.md describes. Each prints its own results.

#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "client/tool/request.h"
#include "fuseline/client.h"

namespace fuseline {

absl::Status RunCommand(Client& client, const RequestArguments& arguments,
                        absl::Span<const std::string> output_files);
absl::Status ValidateCommand(Client& client, const RequestArguments& arguments);
absl::Status ExplainCommand(Client& client, const RequestArguments& arguments);
absl::Status DevicesCommand(Client& client);
absl::Status ModelsCommand(Client& client);

}  // namespace fuseline
