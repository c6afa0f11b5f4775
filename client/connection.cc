#include "client/connection.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "client/unary.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "proto/status_codec.h"
#include "proto/transport.h"

namespace fuseline {

Connection::Connection(std::string target, absl::Duration timeout)
    : target_(std::move(target)),
      timeout_(timeout),
      channel_(grpc::CreateCustomChannel(target_, grpc::InsecureChannelCredentials(),
                                         ClientArguments())) {}

Connection::~Connection() {
  const absl::MutexLock lock(mutex_);
  if (stream_ != nullptr) stream_->Cancel();
  mutex_.Await(absl::Condition(+[](const int* open) { return *open == 0; }, &open_streams_));
}

void Connection::Start(const Rpc& call, ResponseCallback<grpc::ByteBuffer> done) const {
  StartUnary(channel_, absl::StrCat("/fuseline.v1.Fuseline/", call.method), call.request,
             call.deadline,
             [this, done = std::move(done)](const grpc::Status& status, auto& reply) mutable {
               status.ok() ? done(reply) : done(Describe(status));
             });
}

void Connection::Stream(const CallStream::Request& request, CallStream::Callback done) {
  const std::shared_ptr<CallStream> stream = StreamOtherThan(nullptr);
  if (stream->Send(request, done) || StreamOtherThan(stream.get())->Send(request, done)) return;
  // A stream that breaks as it opens has no call to report to. This one gets the reason.
  const grpc::Slice bytes(*request);
  Start({"Execute", {&bytes, 1}, absl::Now() + timeout_},
        [done = std::move(done)](const auto& reply) mutable {
          done(Parse<v1::ExecuteResponse>(reply));
        });
}

std::shared_ptr<CallStream> Connection::StreamOtherThan(const CallStream* broken) {
  const absl::MutexLock lock(mutex_);
  if (stream_ != nullptr && stream_.get() != broken) return stream_;
  ++open_streams_;
  return stream_ = CallStream::Open(channel_, timeout_, [this](const grpc::Status& status) {
           absl::Status error = status.ok() ? absl::UnavailableError("the server ended the stream")
                                            : Describe(status);
           const absl::MutexLock ended(mutex_);
           --open_streams_;
           return error;
         });
}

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
