// From a ModelInferRequest to a call.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "inference/inference.pb.h"
#include "server/call.h"
#include "server/oip/shared_memory.h"

namespace fuseline::oip {

// An output to return, by its place among the model's.
struct Wanted {
  size_t index;
  std::optional<Place> place;
};

struct SharedInputs {
  const Regions* regions;  // Null for a caller who may not use shared memory.
  // Copies an input. `total_bytes` is that of all so far, with this one.
  absl::FunctionRef<absl::StatusOr<absl::Cord>(const Place&, int64_t total_bytes)> fetch;
};

// Sets `wanted`, and before it fetches anything, adjusts `urgency` to the request's parameters.
absl::StatusOr<Call> Decode(const inference::ModelInferRequest& request, const Payloads& payloads,
                            std::shared_ptr<Model> model, const RequestLimits& limits,
                            const SharedInputs& shared, Urgency& urgency,
                            std::vector<Wanted>& wanted);

}  // namespace fuseline::oip
