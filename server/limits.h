// How much one request may ask for. docs/operations.md lists all limits.

#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "graph/infer.h"
#include "graph/limits.h"

namespace fuseline {

// The first three can only be lowered.
struct RequestLimits {
  int64_t message_bytes = kMaxMessageBytes;  // Of the inputs, and of the outputs.
  int rank = kMaxRank;
  int values = kMaxValues;
  int64_t value_bytes = int64_t{8} << 30;
  double work = 1e14;

  // These fail with the reason `too_large`.
  absl::Status Check(const Graph& graph) const;
  absl::Status Check(const Signature& signature) const;
  absl::Status CheckMessage(std::string_view role, int64_t bytes) const;
};

}  // namespace fuseline
