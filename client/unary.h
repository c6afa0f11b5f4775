// A unary call of any method, whose request is already serialized.

#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/generic/generic_stub_callback.h"
#include "grpcpp/support/byte_buffer.h"

namespace fuseline {

// Returns at once. `done` gets a grpc::Status and the reply's grpc::ByteBuffer.
template <typename Done>
void StartUnary(std::shared_ptr<grpc::Channel> channel, const std::string& path,
                const grpc::ByteBuffer& request, absl::Time deadline, Done done) {
  struct State {
    Done done;
    std::unique_ptr<grpc::ClientContext> context = std::make_unique<grpc::ClientContext>();
    grpc::ByteBuffer reply;
  };
  auto* state = new State{.done = std::move(done)};
  state->context->set_deadline(absl::ToChronoTime(deadline));
  grpc::GenericStubCallback(std::move(channel))
      .UnaryCall(state->context.get(), path, {}, &request, &state->reply,
                 [state](const grpc::Status& status) {
                   const std::unique_ptr<State> owner(state);
                   // The context shares the channel, whose owner `done` may release.
                   state->context.reset();
                   state->done(status, state->reply);
                 });
}

}  // namespace fuseline
