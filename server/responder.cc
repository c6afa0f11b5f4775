#include "server/responder.h"

#include <atomic>
#include <utility>

#include "absl/time/clock.h"
#include "proto/status_codec.h"
#include "proto/wire.h"

namespace fuseline {
namespace {

// gRPC deletes it only after Finish, so it outlives its job.
class Waiting final : public grpc::ServerUnaryReactor {
 public:
  explicit Waiting(Engine& engine) : engine_(engine) {}

  const std::atomic<bool>* cancelled() const { return &cancelled_; }

  void OnCancel() override { engine_.Cancel(cancelled_); }
  void OnDone() override { delete this; }

 private:
  Engine& engine_;
  std::atomic<bool> cancelled_ = false;
};

void Finish(Responder::Reactor& reactor, Metrics::Method& method, absl::Time arrived,
            const absl::Status& status) {
  method.Record(arrived, status);
  reactor.Finish(ToGrpcStatus(status));
}

absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

}  // namespace

Responder::Reactor* Responder::Now(std::string_view method, Context* context,
                                   absl::FunctionRef<absl::Status()> work) {
  Reactor* reactor = context->DefaultReactor();
  const absl::Time arrived = absl::Now();
  Finish(*reactor, engine_.metrics()->Of(method), arrived, work());
  return reactor;
}

Responder::Reactor* Responder::OffThread(std::string_view method, Context* context,
                                         absl::AnyInvocable<absl::Status()> work) {
  Reactor* reactor = context->DefaultReactor();
  threads_.Schedule([=, this, arrived = absl::Now(), work = std::move(work)]() mutable {
    Finish(*reactor, engine_.metrics()->Of(method), arrived, work());
  });
  return reactor;
}

Responder::Reactor* Responder::Later(Metrics::Method& method, Context* context,
                                     grpc::ByteBuffer* response,
                                     absl::FunctionRef<void(const Patience&, Answer)> start) {
  auto* reactor = new Waiting(engine_);
  start({absl::FromChrono(context->deadline()), reactor->cancelled()},
        [&method, reactor, response, arrived = absl::Now()](absl::StatusOr<absl::Cord> reply) {
          if (reply.ok()) *response = ToByteBuffer(*reply);
          Finish(*reactor, method, arrived, reply.status());
        });
  return reactor;
}

Stream* Responder::Converse(std::shared_ptr<Stream> stream) {
  stream->Start();
  const absl::MutexLock lock(mutex_);
  if (closing_) stream->Close(ShuttingDown());
  std::erase_if(streams_, [](const std::weak_ptr<Stream>& other) { return other.expired(); });
  streams_.push_back(stream);
  return stream.get();
}

void Responder::CloseStreams() {
  const absl::MutexLock lock(mutex_);
  closing_ = true;
  for (const std::weak_ptr<Stream>& open : streams_) {
    if (const std::shared_ptr<Stream> stream = open.lock()) stream->Close(ShuttingDown());
  }
}

}  // namespace fuseline
