// The one place where absl::Status and grpc::Status meet.

#pragma once

#include "absl/status/status.h"
#include "fuseline/v1/service.pb.h"
#include "grpcpp/support/status.h"

namespace fuseline {

// A validation failure's reason and culprit travel in the status details, so GetFailure works on
// both sides of the wire.
grpc::Status ToGrpcStatus(const absl::Status& status);
absl::Status FromGrpcStatus(const grpc::Status& status);

// The same inside a message.
v1::StatusDetails ToDetails(const absl::Status& status);
absl::Status FromDetails(const v1::StatusDetails& details);

}  // namespace fuseline
