// One ModelInferRequest, from its decoding to its response.

#pragma once

#include "inference/inference.pb.h"
#include "proto/wire.h"
#include "server/engine.h"
#include "server/oip/shared_memory.h"

namespace fuseline::oip {

// As Engine::Intake::Execute, but with Triton's codes: a full queue, and a wait in it past the
// request's `timeout`, are UNAVAILABLE. `regions` is null for a caller who may not use shared
// memory.
void Infer(Engine& engine, const inference::ModelInferRequest& request, const Payloads& payloads,
           Patience patience, const Regions* regions, Answer answer);

}  // namespace fuseline::oip
