#include "client/channel.h"

#include <algorithm>
#include <climits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "proto/status_codec.h"
#include "proto/transport.h"

namespace fuseline {
namespace {

// A server that is shutting down cancels the calls that it had received but not yet taken.
std::string ServiceConfig(int attempts) {
  constexpr std::string_view kBalancing = R"("loadBalancingConfig": [{"round_robin": {}}])";
  if (attempts < 2) return absl::StrCat("{", kBalancing, "}");
  return absl::StrFormat(R"({%s, "methodConfig": [{"name": [{}], "retryPolicy": {
      "maxAttempts": %d, "initialBackoff": "0.05s", "backoffMultiplier": 2, "maxBackoff": "1s",
      "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]}}]})",
                         kBalancing, attempts);
}

}  // namespace

Channel::Channel(std::string target, const ClientOptions& options)
    : target_(std::move(target)), tls_(options.credentials.uses_tls()) {
  const Credentials& credentials = options.credentials;
  if (!credentials.token.empty()) {
    authorization_ = absl::StrCat("Bearer ", absl::StripAsciiWhitespace(credentials.token));
    // gRPC aborts on such a header. No server has such a token, and so it will say.
    std::ranges::replace_if(authorization_, std::not_fn(absl::ascii_isprint), ' ');
  }
  grpc::ChannelArguments arguments = ClientArguments();
  arguments.SetServiceConfigJSON(ServiceConfig(options.attempts));
  if (options.attempts > 1) arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, INT_MAX);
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
