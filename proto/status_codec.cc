#include "proto/status_codec.h"

#include <optional>
#include <string>

#include "fuseline/v1/service.pb.h"
#include "graph/failure.h"

namespace fuseline {

grpc::Status ToGrpcStatus(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  const auto code = static_cast<grpc::StatusCode>(status.code());
  const std::string message(status.message());
  const std::optional<Failure> failure = GetFailure(status);
  if (!failure) return {code, message};

  v1::ValidationFailure detail;
  detail.set_reason(failure->reason);
  detail.set_op(failure->op);
  detail.set_node(failure->node);
  v1::StatusDetails details;
  details.set_code(code);
  details.set_message(message);
  if (!details.add_details()->PackFrom(detail)) return {code, message};
  return {code, message, details.SerializeAsString()};
}

absl::Status FromGrpcStatus(const grpc::Status& status) {
  absl::Status result(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  v1::StatusDetails details;
  v1::ValidationFailure detail;
  if (!result.ok() && details.ParseFromString(status.error_details()) &&
      !details.details().empty() && details.details(0).UnpackTo(&detail)) {
    SetFailure({detail.reason(), detail.op(), detail.node()}, result);
  }
  return result;
}

}  // namespace fuseline
