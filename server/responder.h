// How both services answer calls: each is checked for its right, counted, timed and logged, and
// none holds one of gRPC's threads while it waits.

#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "proto/wire.h"
#include "server/access.h"
#include "server/engine.h"
#include "server/request_log.h"
#include "server/route.h"
#include "server/stream.h"
#include "worker/task_pool.h"

namespace fuseline {

struct ResponderOptions {
  int max_streams = 4096;
  int max_slow_calls = 256;  // Those served off gRPC's threads.
  LogFormat log_format = LogFormat::kText;
  LoggedRequests logged_requests = LoggedRequests::kFailed;
};

// Add the methods, and then start it. From then on it is thread-safe.
class Responder {
 public:
  Responder(Engine& engine, AccessControl& access, const ResponderOptions& options)
      : engine_(engine),
        access_(access),
        options_(options),
        log_(options.log_format, options.logged_requests) {}

  // A call's message, parsed.
  template <typename Request>
  struct Received {
    const UnaryCall& call;
    int64_t bytes;
    Request request;
    Payloads payloads;
  };

  // Serves a method that waits for a device: `handle(Received<Request>&, Answer)`.
  template <typename Request, typename Handle>
  void Serve(Route<UnaryCall> route, Handle handle, int listeners = 256) {
    ServeBytes(std::move(route), listeners,
               [handle](const UnaryCall& call, const grpc::ByteBuffer& bytes, Answer answer) {
                 Received<Request> received = {call, static_cast<int64_t>(bytes.Length())};
                 absl::StatusOr<Payloads> payloads = Payloads::Parse(bytes, &received.request);
                 if (!payloads.ok()) {
                   answer(payloads.status());
                   return;
                 }
                 received.payloads = *std::move(payloads);
                 handle(received, std::move(answer));
               });
  }

  // Serves one whose work is quick: `absl::Status work(Received<Request>&, Response&)`.
  template <typename Request, typename Response, typename Work>
  void ServeNow(Route<UnaryCall> route, Work work) {
    const auto handle = [work](Received<Request>& received, Answer answer) {
      answer(Run<Response>(work, received));
    };
    Serve<Request>(std::move(route), handle, /*listeners=*/1);
  }

  // Likewise where the work blocks, as compiling does.
  template <typename Request, typename Response, typename Work>
  void ServeOffThread(Route<UnaryCall> route, Work work) {
    const auto handle = [this, work](Received<Request>& received, Answer answer) {
      const UnaryCall& call = received.call;
      const int64_t bytes = received.bytes;
      Defer(
          call, bytes,
          [work, kept = std::move(received)]() mutable { return Run<Response>(work, kept); },
          std::move(answer));
    };
    Serve<Request>(std::move(route), handle, /*listeners=*/1);
  }

  using Opener = std::function<std::shared_ptr<Stream>(Stream::Setting)>;
  void ServeStream(Route<StreamCall> route, Opener open);

  // Takes calls from here on.
  void Start(const Queues& queues);

  // Ends each stream once it has answered what it took. Left alone, one might never end.
  void CloseStreams();

  // Once the server is shutting down: waits until every call that it took has been answered.
  void AwaitCalls() { calls_.Await(); }

 private:
  template <typename Call>
  struct Listener {
    Route<Call> route;
    std::function<void(std::shared_ptr<Call>)> take;
  };

  template <typename Response, typename Work, typename Request>
  static absl::StatusOr<absl::Cord> Run(const Work& work, Received<Request>& received) {
    Response response;
    absl::Status status = work(received, response);
    if (!status.ok()) return status;
    return response.SerializeAsCord();
  }

  template <typename Call>
  void Listen(const std::shared_ptr<const Listener<Call>>& listener,
              grpc::ServerCompletionQueue* queue);
  template <typename Call>
  void Add(Listener<Call> listener, int copies);

  using Handler = std::function<void(const UnaryCall&, const grpc::ByteBuffer& request, Answer)>;
  void ServeBytes(Route<UnaryCall> route, int listeners, Handler handle);
  void Defer(const UnaryCall& call, int64_t bytes,
             absl::AnyInvocable<absl::StatusOr<absl::Cord>()> work, Answer answer);

  Engine& engine_;
  AccessControl& access_;
  const ResponderOptions options_;
  RequestLog log_;
  std::vector<std::function<void(grpc::ServerCompletionQueue*)>> starters_;
  CallsInFlight calls_;
  std::atomic<int> slow_calls_ = 0;
  absl::Mutex mutex_;
  std::vector<std::weak_ptr<Stream>> streams_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  TaskPool threads_{4};
};

}  // namespace fuseline
