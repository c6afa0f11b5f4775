#include "server/responder.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "proto/status_codec.h"
#include "proto/transport.h"

namespace fuseline {

template <typename Call>
void Responder::Listen(const std::shared_ptr<const Listener<Call>>& listener,
                       grpc::ServerCompletionQueue* queue) {
  const auto call = std::make_shared<Call>();
  call->share = calls_.Join();
  Sequel* ended = Then([this, call](bool) {
    if (call->context.IsCancelled()) engine_.Cancel(call->cancelled);
  });
  call->context.AsyncNotifyWhenDone(ended);
  listener->route.await(*call, queue, Then([=, this](bool arrived) {
    if (!arrived) {
      delete ended;
      return;
    }
    Listen(listener, queue);
    listener->take(call);
  }));
}

template <typename Call>
void Responder::Add(Listener<Call> listener, int copies) {
  const auto shared = std::make_shared<const Listener<Call>>(std::move(listener));
  starters_.emplace_back([=, this](grpc::ServerCompletionQueue* queue) {
    for (int i = 0; i < copies; ++i) Listen(shared, queue);
  });
}

void Responder::Start(const Queues& queues) {
  for (const auto& queue : queues.all()) {
    for (const auto& start : starters_) start(queue.get());
  }
}

void Responder::ServeBytes(Route<UnaryCall> route, int listeners, Handler handle) {
  const auto take = [this, &method = engine_.metrics().Of(route.method), right = route.right,
                     handle = std::move(handle)](const std::shared_ptr<UnaryCall>& call) {
    grpc::ByteBuffer request;
    request.Swap(&call->request);  // So that the call does not keep its bytes.
    auto answer = [this, &method, call, arrived = absl::Now()](absl::StatusOr<absl::Cord> reply) {
      method.Record(arrived, reply.status());
      if (log_.Takes(reply.status())) {
        const std::string id = RequestIdOf(call->context);
        call->context.AddTrailingMetadata(std::string(kRequestIdKey), id);
        log_.Write(id, method.name(), call->context, arrived, reply.status());
      }
      const int64_t bytes = reply.ok() ? std::ssize(*reply) : 0;
      if (reply.ok()) call->context.AddInitialMetadata(kAnswerHeader, "1");
      engine_.Hold(bytes);
      Sequel* sent = Then([this, call, bytes](bool) { engine_.Hold(-bytes); });
      reply.ok() ? call->responder.Finish(ToByteBuffer(*reply), grpc::Status::OK, sent)
                 : call->responder.FinishWithError(ToGrpcStatus(reply.status()), sent);
    };
    const absl::Status allowed = access_.Check(call->context, right);
    allowed.ok() ? handle(*call, request, std::move(answer)) : answer(allowed);
  };
  Add<UnaryCall>({std::move(route), take}, listeners);
}

void Responder::Defer(const UnaryCall& call, int64_t bytes,
                      absl::AnyInvocable<absl::StatusOr<absl::Cord>()> work, Answer answer) {
  if (const absl::Status room = engine_.CheckRoom(bytes);
      !room.ok() && bytes >= kLargeTensorBytes) {
    answer(room);
    return;
  }
  if (++slow_calls_ > options_.max_slow_calls) {
    --slow_calls_;
    answer(Overloaded(absl::StrCat(options_.max_slow_calls, " graphs and models are waiting to ",
                                   "compile, which is the limit (--max-compiles)")));
    return;
  }
  engine_.Hold(bytes);
  threads_.Schedule(
      [this, &call, bytes, work = std::move(work), answer = std::move(answer)]() mutable {
        const absl::Status awaited = call.patience().At(absl::Now());
        absl::StatusOr<absl::Cord> reply = awaited.ok() ? work() : awaited;
        engine_.Hold(-bytes);
        --slow_calls_;
        answer(std::move(reply));
      });
}

void Responder::ServeStream(Route<StreamCall> route, Opener open) {
  const auto take = [this, open = std::move(open)](std::shared_ptr<StreamCall> call) {
    absl::Status verdict = access_.Check(call->context, Right::kCompute);
    const std::shared_ptr<Stream> stream = open({engine_, access_, log_, std::move(call)});
    const absl::MutexLock lock(mutex_);
    std::erase_if(streams_, [](const std::weak_ptr<Stream>& other) { return other.expired(); });
    if (std::ssize(streams_) >= options_.max_streams) {
      verdict.Update(Overloaded(absl::StrCat(
          options_.max_streams, " streams are open, which is the limit (--max-streams)")));
    }
    if (closing_) verdict.Update(ShuttingDown());
    if (!verdict.ok()) {
      stream->Refuse(verdict);
      return;
    }
    stream->Start();
    streams_.push_back(stream);
  };
  Add<StreamCall>({std::move(route), take}, /*copies=*/1);
}

void Responder::CloseStreams() {
  const absl::MutexLock lock(mutex_);
  closing_ = true;
  for (const std::weak_ptr<Stream>& open : streams_) {
    if (const std::shared_ptr<Stream> stream = open.lock()) stream->Close(ShuttingDown());
  }
}

}  // namespace fuseline
