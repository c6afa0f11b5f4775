// One ModelInferRequest, from its decoding to its response.

#pragma once

#include "absl/time/time.h"
#include "inference/inference.pb.h"
#include "server/engine.h"

namespace fuseline::oip {

// As Engine::Execute, but with Triton's codes: a full queue, and a wait in it past the request's
// `timeout`, are UNAVAILABLE. Sets the response's id and model name even if the request fails.
void Infer(Engine& engine, const inference::ModelInferRequest& request, absl::Time deadline,
           inference::ModelInferResponse* response, Done done);

}  // namespace fuseline::oip
