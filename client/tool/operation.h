// An operation as the command line spells it. Operators and keys are read from graph.proto by
// reflection, so a new one needs no change here.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "fuseline/v1/graph.pb.h"

namespace fuseline {

// Each setting is KEY=VALUE, with commas between a list's values; a later one replaces an earlier
// one. An error lists what would have been valid.
absl::StatusOr<v1::Node> ParseOperation(std::string_view op,
                                        absl::Span<const std::string> settings);

bool IsOperator(std::string_view word);

// "add, sub, mul, ...".
std::string OperatorNames();

}  // namespace fuseline
