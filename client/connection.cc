#include "client/connection.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace fuseline {
namespace {

// A stream's calls were not refused just because it was cut, however a proxy words that.
grpc::Status AsEnding(const grpc::Status& status) {
  const grpc::StatusCode code = status.error_code();
  if (status.ok()) return {grpc::UNAVAILABLE, "the server ended the stream"};
  if (code != grpc::CANCELLED && code != grpc::INTERNAL && code != grpc::UNKNOWN) return status;
  return {grpc::UNAVAILABLE, status.error_message()};
}

}  // namespace

Connection::Connection(Channel channel, absl::Duration timeout)
    : channel_(std::move(channel)), timeout_(timeout) {}

Connection::~Connection() {
  const absl::MutexLock lock(mutex_);
  retired_.push_back(stream_);
  for (const std::weak_ptr<CallStream>& each : retired_) {
    if (const std::shared_ptr<CallStream> stream = each.lock()) stream->Cancel();
  }
  mutex_.Await(absl::Condition(+[](const int* open) { return *open == 0; }, &open_streams_));
}

void Connection::Start(const Rpc& call, ResponseCallback<grpc::ByteBuffer> done) const {
  channel_.StartUnary(
      absl::StrCat("/fuseline.v1.Fuseline/", call.method), call.request, call.deadline,
      [this, done = std::move(done)](const grpc::Status& status, auto& reply) mutable {
        status.ok() ? done(reply) : done(channel_.Describe(status));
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
  retired_.push_back(stream_);
  std::erase_if(retired_, [](const std::weak_ptr<CallStream>& each) { return each.expired(); });
  ++open_streams_;
  return stream_ = CallStream::Open(channel_, timeout_, [this](const grpc::Status& status) {
           absl::Status error = channel_.Describe(AsEnding(status));
           const absl::MutexLock ended(mutex_);
           --open_streams_;
           return error;
         });
}

}  // namespace fuseline
