// The one place where absl::Status and grpc::Status meet.

#pragma once

#include "absl/status/status.h"
#include "grpcpp/support/status.h"

namespace fuseline {

// A validation failure's reason and culprit travel in the status details, so GetFailure works on
// both sides of the wire.
grpc::Status ToGrpcStatus(const absl::Status& status);
absl::Status FromGrpcStatus(const grpc::Status& status);

}  // namespace fuseline
