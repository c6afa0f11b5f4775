// From the arguments that the commands share to the request that they mean.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/tool/target.h"
#include "fuseline/client.h"

namespace fuseline {

struct RequestArguments {
  // As ReadTarget takes it.
  std::string target;
  // Each a .npy file or a description; for a graph or a model, optionally after "NAME=".
  std::vector<std::string> inputs;
  // KEY=VALUE.
  std::vector<std::string> settings;
  std::optional<int> fraction_bits;
  // SCALE,ZERO_POINT.
  std::optional<std::string> quantization;
  // For a model that is given no inputs: the first size of each, where that is free.
  int batch = 1;
};

// What becomes of an input that is a description and not a file.
enum class Descriptions : uint8_t { kRefuse, kLeaveEmpty, kFillRandomly };

struct Request {
  v1::ExecuteRequest message;
  std::vector<std::string> outputs;  // Their names.
};

// Reads the files that the arguments name. Whether the request is valid is for the server to say.
// A model that is given no inputs gets descriptions of its own, with 1 for other free sizes.
absl::StatusOr<Request> BuildRequest(Client& client, const RequestArguments& arguments,
                                     Descriptions descriptions);

// The same, for a target that is known already.
absl::StatusOr<Request> BuildRequest(Target target, const RequestArguments& arguments,
                                     Descriptions descriptions);

}  // namespace fuseline
