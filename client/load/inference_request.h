// Translations between Fuseline's messages and those of the Open Inference Protocol.

#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "client/load/raw_tensor.h"
#include "fuseline/v1/service.pb.h"
#include "inference/inference.pb.h"

namespace fuseline {

// The model's name and inputs, each with the nearest type that Fuseline has.
absl::StatusOr<v1::Model> DeclareModel(const inference::ModelMetadataResponse& metadata);

// Unnamed inputs take the model's names in order, and those that are declared with a type that
// Fuseline lacks are converted to it.
absl::StatusOr<inference::ModelInferRequest> ToModelInfer(
    v1::ExecuteRequest request, const inference::ModelMetadataResponse& metadata);

// Views of `response`. An output without raw contents has no data.
absl::StatusOr<std::vector<RawTensor>> ViewOutputs(const inference::ModelInferResponse& response);

}  // namespace fuseline
