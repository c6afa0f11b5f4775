#include "client/channel.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "grpcpp/alarm.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub_callback.h"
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

// gRPC never repeats a call that has had headers: a proxy's error page, or an answer cut off.
bool IsOursToRepeat(const grpc::ClientContext& context, const grpc::Status& status) {
  if (status.ok() || status.error_code() == grpc::DEADLINE_EXCEEDED) return false;
  return context.GetServerInitialMetadata().contains(kAnswerHeader) ||
         absl::StrContains(status.error_message(), "http2 header with status: 5");
}

}  // namespace

Channel::Channel(std::string target, const ClientOptions& options)
    : target_(std::move(target)),
      attempts_(options.attempts),
      tls_(options.credentials.uses_tls()) {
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

struct Channel::Unary {
  std::string path;
  grpc::ByteBuffer request;
  absl::Time deadline;
  Done done;
  int attempt = 0;
  std::unique_ptr<grpc::ClientContext> context;
  grpc::ByteBuffer reply;
  std::unique_ptr<grpc::Alarm> pause;
};

void Channel::StartUnary(std::string path, const grpc::ByteBuffer& request, absl::Time deadline,
                         Done done) const {
  Attempt(new Unary{std::move(path), request, deadline, std::move(done)});
}

void Channel::Attempt(Unary* call) const {
  call->context = NewContext();
  call->context->set_deadline(absl::ToChronoTime(call->deadline));
  grpc::GenericStubCallback(channel_).UnaryCall(
      call->context.get(), call->path, {}, &call->request, &call->reply,
      [this, call](const grpc::Status& status) {
        const bool again = ++call->attempt < attempts_ && IsOursToRepeat(*call->context, status);
        call->context.reset();  // It shares the channel, whose owner `done` may release.
        if (!again) {
          std::unique_ptr<Unary>(call)->done(status, call->reply);
          return;
        }
        const absl::Duration pause = absl::Milliseconds(25 << call->attempt);
        call->pause = std::make_unique<grpc::Alarm>();
        call->pause->Set(absl::ToChronoTime(std::min(absl::Now() + pause, call->deadline)),
                         [this, call](bool) { Attempt(call); });
      });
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
