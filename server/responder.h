// How both services answer calls: none holds one of gRPC's threads while it waits, and each is
// counted and timed.

#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_unary_call.h"
#include "grpcpp/support/server_callback.h"
#include "proto/wire.h"
#include "server/engine.h"
#include "server/queues.h"
#include "server/stream.h"
#include "worker/task_pool.h"

namespace fuseline {

// A generated service, with each of its methods served in the way that is named.
template <typename Service, template <typename> typename... Methods>
struct Serving : Service {};
template <typename Service, template <typename> typename First,
          template <typename> typename... Rest>
struct Serving<Service, First, Rest...> : First<Serving<Service, Rest...>> {};

// Thread-safe. `method` labels metrics, and must be a literal.
class Responder {
 public:
  using Context = grpc::CallbackServerContext;
  using Reactor = grpc::ServerUnaryReactor;

  explicit Responder(Engine& engine) : engine_(engine) {}

  // For work that is quick.
  Reactor* Now(std::string_view method, Context* context, absl::FunctionRef<absl::Status()> work);

  // For work that blocks, as compiling does.
  Reactor* OffThread(std::string_view method, Context* context,
                     absl::AnyInvocable<absl::Status()> work);

  // Serves a method that waits for a device. `await` is the service's function that asks for a
  // call.
  using Unary = Exchange<grpc::ServerAsyncResponseWriter<grpc::ByteBuffer>>;
  template <typename Call>
  using Await = std::function<void(Call&, grpc::ServerCompletionQueue*, Sequel*)>;
  template <typename Request>
  void Serve(std::string_view method, const Queues& queues, Await<Unary> await,
             std::function<void(const Unary&, const Request&, const Payloads&, Answer)> handle) {
    ServeBytes(method, queues, std::move(await),
               [handle = std::move(handle)](const Unary& call, const auto& bytes, Answer answer) {
                 Request request;
                 const absl::StatusOr<Payloads> payloads = Payloads::Parse(bytes, &request);
                 payloads.ok() ? handle(call, request, *payloads, std::move(answer))
                               : answer(payloads.status());
               });
  }

  // Serves a stream of those.
  using Opener = std::function<std::shared_ptr<Stream>(std::shared_ptr<Stream::Call>)>;
  void Serve(const Queues& queues, Await<Stream::Call> await, Opener open);

  // Ends each stream once it has answered what it took. Left alone, one might never end.
  void CloseStreams();

  // Once the server has shut down. That does not wait for a call whose client has gone.
  void AwaitCalls() { calls_.Await(); }

 private:
  template <typename Call>
  struct Listener {
    Await<Call> await;
    std::function<void(std::shared_ptr<Call>)> take;
  };

  template <typename Call>
  void Listen(const std::shared_ptr<const Listener<Call>>& listener,
              grpc::ServerCompletionQueue* queue);
  template <typename Call>
  void Listen(Listener<Call> listener, const Queues& queues, int calls);

  using Handler = std::function<void(const Unary&, const grpc::ByteBuffer& request, Answer)>;
  void ServeBytes(std::string_view method, const Queues& queues, Await<Unary> await,
                  Handler handle);

  Engine& engine_;
  CallsInFlight calls_;
  absl::Mutex mutex_;
  std::vector<std::weak_ptr<Stream>> streams_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  TaskPool threads_{4};
};

}  // namespace fuseline
