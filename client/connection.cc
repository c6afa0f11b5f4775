#include "client/connection.h"

#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "proto/status_codec.h"
#include "proto/transport.h"

namespace fuseline {

Connection::Connection(std::string target)
    : target_(std::move(target)),
      channel_(grpc::CreateCustomChannel(target_, grpc::InsecureChannelCredentials(),
                                         ClientArguments())) {}

absl::Status Connection::Describe(const grpc::Status& failure) const {
  if (failure.error_code() == grpc::StatusCode::UNAVAILABLE &&
      channel_->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_READY) {
    return absl::UnavailableError(absl::StrCat("no server answers at ", target_,
                                               "; is fuseline-server running there? (",
                                               failure.error_message(), ")"));
  }
  return FromGrpcStatus(failure);
}

}  // namespace fuseline
