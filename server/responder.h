// How both services answer calls, on gRPC's callback API: no call holds one of gRPC's threads while
// it waits, and every call is counted and timed.

#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/server_callback.h"
#include "server/engine.h"
#include "server/stream.h"
#include "worker/task_pool.h"

namespace fuseline {

// A generated service, with each of its methods served in the way that is named.
template <typename Service, template <typename> typename... Methods>
struct Serving : Service {};
template <typename Service, template <typename> typename First,
          template <typename> typename... Rest>
struct Serving<Service, First, Rest...> : First<Serving<Service, Rest...>> {};

// gRPC would keep a request's bytes until the call ends, long after they have been copied.
inline grpc::ByteBuffer TakeBytes(const grpc::ByteBuffer* request) {
  grpc::ByteBuffer bytes;
  bytes.Swap(const_cast<grpc::ByteBuffer*>(request));
  return bytes;
}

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

  // For work that waits for a device.
  Reactor* Later(Metrics::Method& method, Context* context, grpc::ByteBuffer* response,
                 absl::FunctionRef<void(const Patience&, Answer)> start);

  // For any number of those.
  Stream* Converse(std::shared_ptr<Stream> stream);

  // Ends each stream once it has answered what it took. Left alone, one might never end.
  void CloseStreams();

 private:
  Engine& engine_;
  absl::Mutex mutex_;
  std::vector<std::weak_ptr<Stream>> streams_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  TaskPool threads_{4};
};

}  // namespace fuseline
