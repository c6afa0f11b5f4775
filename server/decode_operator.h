// From a node's proto message to its operator.

#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "fuseline/v1/graph.pb.h"
#include "graph/graph.h"

namespace fuseline {

// The name of the node's operator, or "unknown". One of a fixed set, so it may label a metric.
std::string_view OperatorName(const v1::Node& node);

// Checks only the attributes' form; their values are the operator's to check.
absl::StatusOr<Operator> DecodeOperator(const v1::Node& node);

}  // namespace fuseline
