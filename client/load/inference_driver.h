// Load on any server of the Open Inference Protocol, by unary ModelInfer calls.

#pragma once

#include <memory>

#include "absl/time/time.h"
#include "client/load/driver.h"
#include "client/load/inference_channels.h"
#include "inference/inference.pb.h"

namespace fuseline {

struct InferenceOptions {
  absl::Duration timeout = absl::InfiniteDuration();
  // Whether inputs and outputs lie in system shared memory. Probe sends them in its messages all
  // the same, and so learns the outputs' sizes.
  bool shared_memory = false;
};

// `request` has raw contents. It is serialized once, and a reply is parsed only to be checked, so a
// call costs the client no copy of either.
std::unique_ptr<Driver> NewInferenceDriver(std::unique_ptr<InferenceChannels> channels,
                                           inference::ModelInferRequest request,
                                           const InferenceOptions& options);

}  // namespace fuseline
