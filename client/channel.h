// A gRPC channel with a connection of its own to each replica, and the credentials for its calls.

#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "fuseline/client.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/generic/generic_stub_callback.h"
#include "grpcpp/support/byte_buffer.h"

namespace fuseline {

// Thread-safe.
class Channel {
 public:
  Channel(std::string target, const ClientOptions& options);

  const std::shared_ptr<grpc::Channel>& grpc() const { return channel_; }
  std::unique_ptr<grpc::ClientContext> NewContext() const;

  // A call of any method. Returns at once. `done` gets a grpc::Status and the reply's bytes.
  template <typename Done>
  void StartUnary(const std::string& path, const grpc::ByteBuffer& request, absl::Time deadline,
                  Done done) const {
    struct State {
      Done done;
      std::unique_ptr<grpc::ClientContext> context;
      grpc::ByteBuffer reply;
    };
    auto* state = new State{std::move(done), NewContext()};
    state->context->set_deadline(absl::ToChronoTime(deadline));
    grpc::GenericStubCallback(channel_).UnaryCall(state->context.get(), path, {}, &request,
                                                  &state->reply,
                                                  [state](const grpc::Status& status) {
                                                    const std::unique_ptr<State> owner(state);
                                                    // The context shares the channel, whose owner
                                                    // `done` may release.
                                                    state->context.reset();
                                                    state->done(status, state->reply);
                                                  });
  }

  // A call's failure, with advice if no server could be reached.
  absl::Status Describe(const grpc::Status& failure) const;

 private:
  std::string target_;
  bool tls_;
  std::string authorization_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace fuseline
