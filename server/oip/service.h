// The Open Inference Protocol's gRPC service. docs/models.md says what it serves.

#pragma once

#include <memory>

#include "grpcpp/impl/service_type.h"
#include "server/engine.h"
#include "server/oip/shared_memory.h"
#include "server/responder.h"

namespace fuseline::oip {

// Adds its methods to `respond`. `regions` is null where shared memory is off.
std::unique_ptr<grpc::Service> MakeService(Engine& engine, Responder& respond, Regions* regions);

}  // namespace fuseline::oip
