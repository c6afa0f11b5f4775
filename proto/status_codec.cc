#include "proto/status_codec.h"

#include <optional>
#include <string>

#include "graph/failure.h"

namespace fuseline {

v1::StatusDetails ToDetails(const absl::Status& status) {
  v1::StatusDetails details;
  details.set_code(static_cast<int>(status.code()));
  details.set_message(status.message());
  if (const std::optional<Failure> failure = GetFailure(status)) {
    v1::ValidationFailure detail;
    detail.set_reason(failure->reason);
    detail.set_op(failure->op);
    detail.set_node(failure->node);
    if (!details.add_details()->PackFrom(detail)) details.clear_details();
  }
  return details;
}

absl::Status FromDetails(const v1::StatusDetails& details) {
  absl::Status status(static_cast<absl::StatusCode>(details.code()), details.message());
  if (status.ok()) return absl::UnknownError("an error has no code");
  v1::ValidationFailure detail;
  if (!details.details().empty() && details.details(0).UnpackTo(&detail)) {
    SetFailure({detail.reason(), detail.op(), detail.node()}, status);
  }
  return status;
}

grpc::Status ToGrpcStatus(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message()),
          GetFailure(status) ? ToDetails(status).SerializeAsString() : ""};
}

absl::Status FromGrpcStatus(const grpc::Status& status) {
  if (status.ok()) return absl::OkStatus();
  v1::StatusDetails details;
  if (!details.ParseFromString(status.error_details())) details.Clear();
  details.set_code(status.error_code());
  details.set_message(status.error_message());
  return FromDetails(details);
}

}  // namespace fuseline
