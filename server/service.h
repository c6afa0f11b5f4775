// The fuseline.v1 gRPC service.

#pragma once

#include <memory>

#include "grpcpp/impl/service_type.h"
#include "server/engine.h"
#include "server/responder.h"

namespace fuseline {

// Adds its methods to `respond`.
std::unique_ptr<grpc::Service> MakeService(Engine& engine, Responder& respond);

}  // namespace fuseline
