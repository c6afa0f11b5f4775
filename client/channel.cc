#include "client/channel.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "proto/status_codec.h"
#include "proto/transport.h"

namespace fuseline {

Channel::Channel(std::string target, const Credentials& credentials)
    : target_(std::move(target)), tls_(credentials.uses_tls()) {
  if (!credentials.token.empty()) {
    authorization_ = absl::StrCat("Bearer ", absl::StripAsciiWhitespace(credentials.token));
    // gRPC aborts on such a header. No server has such a token, and so it will say.
    std::ranges::replace_if(authorization_, std::not_fn(absl::ascii_isprint), ' ');
  }
  grpc::ChannelArguments arguments = ClientArguments();
  if (!credentials.server_name.empty()) arguments.SetSslTargetNameOverride(credentials.server_name);
  channel_ = grpc::CreateCustomChannel(
      target_,
      tls_ ? grpc::SslCredentials({credentials.roots, credentials.key, credentials.certificate})
           : grpc::InsecureChannelCredentials(),
      arguments);
}

std::unique_ptr<grpc::ClientContext> Channel::NewContext() const {
  auto context = std::make_unique<grpc::ClientContext>();
  if (!authorization_.empty()) context->AddMetadata("authorization", authorization_);
  return context;
}

absl::Status Channel::Describe(const grpc::Status& failure) const {
  if (failure.error_code() != grpc::StatusCode::UNAVAILABLE ||
      channel_->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_TRANSIENT_FAILURE) {
    return FromGrpcStatus(failure);
  }
  return absl::UnavailableError(
      absl::StrCat("no server answers at ", target_, "; is fuseline-server running there, ",
                   tls_ ? "with TLS and these certificates" : "without TLS", "? (",
                   failure.error_message(), ")"));
}

}  // namespace fuseline
