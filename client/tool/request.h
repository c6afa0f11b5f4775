// From the arguments that run, validate, explain and bench share to the request that they mean.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "fuseline/v1/service.pb.h"

namespace fuseline {

struct RequestArguments {
  // A graph file if it has a dot or a slash, and otherwise an operator, whatever files exist.
  std::string target;
  // Each a .npy file or a description; for a graph, optionally after "NAME=".
  std::vector<std::string> inputs;
  // KEY=VALUE.
  std::vector<std::string> settings;
  std::optional<int> fraction_bits;
  // SCALE,ZERO_POINT.
  std::optional<std::string> quantization;
};

// What becomes of an input that is a description and not a file.
enum class Descriptions : uint8_t { kRefuse, kLeaveEmpty, kFillRandomly };

// Reads the files that the arguments name. Whether the request is valid is for the server to say.
absl::StatusOr<v1::ExecuteRequest> BuildRequest(const RequestArguments& arguments,
                                                Descriptions descriptions);

}  // namespace fuseline
