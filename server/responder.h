// How both services answer unary calls, on gRPC's callback API: no call holds one of gRPC's threads
// while it waits, and every call is counted and timed.

#pragma once

#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/server_callback.h"
#include "server/metrics.h"
#include "worker/task_pool.h"

namespace fuseline {

// Thread-safe. `method` labels metrics, and must be a literal.
class Responder {
 public:
  using Context = grpc::CallbackServerContext;
  using Reactor = grpc::ServerUnaryReactor;

  explicit Responder(Metrics& metrics) : metrics_(metrics) {}

  // For work that is quick.
  Reactor* Now(std::string_view method, Context* context, absl::FunctionRef<absl::Status()> work);

  // For work that ends elsewhere, by calling its argument.
  Reactor* Later(std::string_view method, Context* context, absl::FunctionRef<void(Done)> start);

  // For work that blocks, as compiling does.
  Reactor* OffThread(std::string_view method, Context* context,
                     absl::AnyInvocable<absl::Status()> work);

 private:
  Metrics& metrics_;
  TaskPool threads_{4};
};

}  // namespace fuseline
