// One connection to a server, which carries calls whose requests are already serialized.

#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "client/channel.h"
#include "client/stream.h"
#include "grpcpp/support/byte_buffer.h"
#include "proto/wire.h"

namespace fuseline {

template <typename Response>
using ResponseCallback = absl::AnyInvocable<void(absl::StatusOr<Response>)>;

// A call of the Fuseline service. Copies share the request's bytes, so repeating a call is cheap.
struct Rpc {
  std::string_view method;
  grpc::ByteBuffer request;
  absl::Time deadline;
};

template <typename Response>
absl::StatusOr<Response> Parse(const absl::StatusOr<grpc::ByteBuffer>& reply) {
  RETURN_IF_ERROR(reply.status());
  Response response;
  ASSIGN_OR_RETURN(const Payloads payloads, Payloads::Parse(*reply, &response));
  // Protobuf would copy a large output again each time that it outgrew its string.
  if constexpr (std::is_same_v<Response, v1::ExecuteResponse>) {
    for (v1::Tensor& output : *response.mutable_outputs()) payloads.Restore(output.mutable_data());
  }
  return response;
}

// Thread-safe. Must outlive its calls. Each returns at once, and its callback usually runs on one
// of gRPC's threads.
class Connection {
 public:
  // `timeout` is for calls on the stream.
  Connection(Channel channel, absl::Duration timeout);
  ~Connection();

  void Start(const Rpc& call, ResponseCallback<grpc::ByteBuffer> done) const;

  // Opens a stream if there is none.
  void Stream(const CallStream::Request& request, CallStream::Callback done);

 private:
  std::shared_ptr<CallStream> StreamOtherThan(const CallStream* broken);

  const Channel channel_;
  const absl::Duration timeout_;

  absl::Mutex mutex_;
  std::shared_ptr<CallStream> stream_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::weak_ptr<CallStream>> retired_ ABSL_GUARDED_BY(mutex_);
  int open_streams_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace fuseline
