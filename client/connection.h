// One connection to a server, which carries calls whose requests are already serialized.

#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/generic/generic_stub_callback.h"
#include "grpcpp/impl/proto_utils.h"
#include "grpcpp/support/byte_buffer.h"

namespace fuseline {

template <typename Response>
using ResponseCallback = absl::AnyInvocable<void(absl::StatusOr<Response>)>;

// A call of the Fuseline service. Copies share the request's bytes, so repeating a call is cheap.
struct Rpc {
  std::string_view method;
  grpc::ByteBuffer request;
  absl::Time deadline;
};

// Thread-safe. Must outlive its calls.
class Connection {
 public:
  explicit Connection(std::string target);

  // Returns at once; `done` runs on one of gRPC's threads.
  template <typename Response>
  void Start(const Rpc& call, ResponseCallback<Response> done) const {
    struct State {
      std::unique_ptr<grpc::ClientContext> context = std::make_unique<grpc::ClientContext>();
      Response response;
      ResponseCallback<Response> done;
    };
    auto state = std::make_shared<State>();
    state->done = std::move(done);
    state->context->set_deadline(absl::ToChronoTime(call.deadline));
    grpc::TemplatedGenericStubCallback<grpc::ByteBuffer, Response>(channel_).UnaryCall(
        state->context.get(), absl::StrCat("/fuseline.v1.Fuseline/", call.method), {},
        &call.request, &state->response, [this, state](const grpc::Status& status) {
          // The context shares the channel, which must not outlive the owner that `done` releases.
          state->context.reset();
          if (status.ok()) return state->done(std::move(state->response));
          state->done(Describe(status));
        });
  }

 private:
  absl::Status Describe(const grpc::Status& failure) const;

  std::string target_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace fuseline
