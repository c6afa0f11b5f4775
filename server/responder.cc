#include "server/responder.h"

#include <utility>

#include "absl/time/clock.h"
#include "proto/status_codec.h"
#include "proto/wire.h"

namespace fuseline {
namespace {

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

template <typename Call>
void Responder::Listen(const std::shared_ptr<const Listener<Call>>& listener,
                       grpc::ServerCompletionQueue* queue) {
  const auto call = std::make_shared<Call>();
  call->share = calls_.Join();
  Sequel* ended = Then([this, call](bool) {
    if (call->context.IsCancelled()) engine_.Cancel(call->cancelled);
  });
  call->context.AsyncNotifyWhenDone(ended);
  listener->await(*call, queue, Then([=, this](bool arrived) {
    if (!arrived) {
      delete ended;
      return;
    }
    Listen(listener, queue);
    listener->take(call);
  }));
}

template <typename Call>
void Responder::Listen(Listener<Call> listener, const Queues& queues, int calls) {
  const auto shared = std::make_shared<const Listener<Call>>(std::move(listener));
  for (const auto& queue : queues.all()) {
    for (int i = 0; i < calls; ++i) Listen(shared, queue.get());
  }
}

void Responder::ServeBytes(std::string_view method, const Queues& queues, Await<Unary> await,
                           Handler handle) {
  const auto take = [&counted = engine_.metrics()->Of(method),
                     handle = std::move(handle)](const std::shared_ptr<Unary>& call) {
    grpc::ByteBuffer request;
    request.Swap(&call->request);  // So that the call does not keep its bytes.
    handle(*call, request,
           [&counted, call, arrived = absl::Now()](absl::StatusOr<absl::Cord> reply) {
             counted.Record(arrived, reply.status());
             Sequel* sent = Then([call](bool) {});
             reply.ok() ? call->responder.Finish(ToByteBuffer(*reply), grpc::Status::OK, sent)
                        : call->responder.FinishWithError(ToGrpcStatus(reply.status()), sent);
           });
  };
  Listen<Unary>({std::move(await), take}, queues, /*calls=*/256);
}

void Responder::Serve(const Queues& queues, Await<Stream::Call> await, Opener open) {
  const auto take = [this, open = std::move(open)](std::shared_ptr<Stream::Call> call) {
    const std::shared_ptr<Stream> stream = open(std::move(call));
    const absl::MutexLock lock(mutex_);
    closing_ ? stream->Close(ShuttingDown()) : stream->Start();
    std::erase_if(streams_, [](const std::weak_ptr<Stream>& other) { return other.expired(); });
    streams_.push_back(stream);
  };
  Listen<Stream::Call>({std::move(await), take}, queues, /*calls=*/1);
}

void Responder::CloseStreams() {
  const absl::MutexLock lock(mutex_);
  closing_ = true;
  for (const std::weak_ptr<Stream>& open : streams_) {
    if (const std::shared_ptr<Stream> stream = open.lock()) stream->Close(ShuttingDown());
  }
}

}  // namespace fuseline
