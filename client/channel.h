// A gRPC channel with a connection of its own to each replica, and the credentials for its calls.

#pragma once

#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "fuseline/client.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/support/byte_buffer.h"

namespace fuseline {

// Thread-safe.
class Channel {
 public:
  Channel(std::string target, const ClientOptions& options);

  const std::shared_ptr<grpc::Channel>& grpc() const { return channel_; }
  std::unique_ptr<grpc::ClientContext> NewContext() const;

  // A call of any method. Returns at once. The channel must outlive the call.
  using Done = absl::AnyInvocable<void(const grpc::Status&, grpc::ByteBuffer& reply)>;
  void StartUnary(std::string path, const grpc::ByteBuffer& request, absl::Time deadline,
                  Done done) const;

  // A call's failure, with advice if no server could be reached.
  absl::Status Describe(const grpc::Status& failure) const;

 private:
  struct Unary;

  void Attempt(Unary* call) const;  // Owns the call.

  std::string target_;
  int attempts_;
  bool tls_;
  std::string authorization_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace fuseline
