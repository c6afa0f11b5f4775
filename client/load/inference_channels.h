// Connections to any server of the Open Inference Protocol.

#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/channel.h"
#include "fuseline/client.h"
#include "google/protobuf/message_lite.h"
#include "grpcpp/support/byte_buffer.h"

namespace fuseline {

// In one piece, so that each call that sends it copies a single reference.
absl::StatusOr<grpc::ByteBuffer> SerializeOnce(const google::protobuf::MessageLite& message);

absl::Status ParseReply(grpc::ByteBuffer& bytes, google::protobuf::MessageLite& message);

// Thread-safe. Must outlive its calls.
class InferenceChannels {
 public:
  using Callback = absl::AnyInvocable<void(absl::Status, grpc::ByteBuffer& reply)>;

  InferenceChannels(std::string server, const ClientOptions& options);

  // Starts a ModelInfer on the next connection.
  void Infer(const grpc::ByteBuffer& request, absl::Duration timeout, Callback done);

  // Blocks.
  template <typename Response>
  absl::StatusOr<Response> Call(std::string_view method,
                                const google::protobuf::MessageLite& request,
                                absl::Duration timeout) {
    Response response;
    RETURN_IF_ERROR(Await(method, request, timeout, response));
    return response;
  }

 private:
  void Start(const std::string& path, const grpc::ByteBuffer& request, absl::Duration timeout,
             Callback done);
  absl::Status Await(std::string_view method, const google::protobuf::MessageLite& request,
                     absl::Duration timeout, google::protobuf::MessageLite& response);

  const std::string server_;
  const std::string infer_path_;
  std::vector<Channel> channels_;
  std::atomic<size_t> turn_ = 0;
};

}  // namespace fuseline
