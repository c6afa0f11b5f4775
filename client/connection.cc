#include "client/connection.h"

#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "proto/status_codec.h"

namespace fuseline {
namespace {

grpc::ChannelArguments ChannelArguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // Channels to one target share a single socket unless each has a pool of its own.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's own back-off grows to two minutes, during which a restarted server goes unnoticed.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  return arguments;
}

}  // namespace

Connection::Connection(std::string target)
    : target_(std::move(target)),
      channel_(grpc::CreateCustomChannel(target_, grpc::InsecureChannelCredentials(),
                                         ChannelArguments())) {}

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
