#include "client/load/inference_channels.h"

#include <future>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "graph/limits.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "proto/status_codec.h"
#include "proto/wire.h"

namespace fuseline {
namespace {

std::string Path(std::string_view method) {
  return absl::StrCat("/inference.GRPCInferenceService/", method);
}

}  // namespace

absl::StatusOr<grpc::ByteBuffer> SerializeOnce(const google::protobuf::MessageLite& message) {
  const size_t size = message.ByteSizeLong();
  if (size > kMaxMessageBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot send a request of ", size, " bytes (the limit is 2 GiB)"));
  }
  return ToByteBuffer(absl::Cord(message.SerializeAsString()));
}

absl::Status ParseReply(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message) {
  grpc::ProtoBufferReader reader(&bytes);
  if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("the reply is not a valid ", message.GetTypeName()));
}

InferenceChannels::InferenceChannels(std::string server, const ClientOptions& options)
    : server_(std::move(server)), infer_path_(Path("ModelInfer")) {
  for (int i = 0; i < options.connections; ++i) {
    channels_.emplace_back(server_, options).grpc()->GetState(/*try_to_connect=*/true);
  }
}

void InferenceChannels::Infer(const grpc::ByteBuffer& request, absl::Duration timeout,
                              Callback done) {
  Start(infer_path_, request, timeout, std::move(done));
}

void InferenceChannels::Start(const std::string& path, const grpc::ByteBuffer& request,
                              absl::Duration timeout, Callback done) {
  const auto& channel = channels_[turn_.fetch_add(1, std::memory_order_relaxed) % channels_.size()];
  channel.StartUnary(path, request, absl::Now() + timeout,
                     [done = std::move(done)](const grpc::Status& status, auto& reply) mutable {
                       done(FromGrpcStatus(status), reply);
                     });
}

absl::Status InferenceChannels::Await(std::string_view method,
                                      const google::protobuf::MessageLite& request,
                                      absl::Duration timeout,
                                      google::protobuf::MessageLite& response) {
  ASSIGN_OR_RETURN(const grpc::ByteBuffer bytes, SerializeOnce(request));
  std::promise<absl::Status> promise;
  std::future<absl::Status> future = promise.get_future();
  const std::string path = Path(method);
  Start(path, bytes, timeout,
        [&response, promise = std::move(promise)](const absl::Status& status, auto& reply) mutable {
          promise.set_value(status.ok() ? ParseReply(reply, response) : status);
        });
  const absl::Status status = future.get();
  if (status.ok()) return absl::OkStatus();
  // A server's own words would not say what was asked, or of whom, and may be none at all.
  return {status.code(), absl::StrCat(method, " at ", server_, " failed",
                                      status.message().empty() ? "" : ": ", status.message())};
}

}  // namespace fuseline
