#include "server/responder.h"

#include <utility>

#include "proto/status_codec.h"

namespace fuseline {

Responder::Reactor* Responder::Later(std::string_view method, Context* context,
                                     absl::FunctionRef<void(Done)> start) {
  Reactor* reactor = context->DefaultReactor();
  start(metrics_.TimeCall(
      method, [reactor](const absl::Status& status) { reactor->Finish(ToGrpcStatus(status)); }));
  return reactor;
}

Responder::Reactor* Responder::Now(std::string_view method, Context* context,
                                   absl::FunctionRef<absl::Status()> work) {
  return Later(method, context, [&](Done done) { done(work()); });
}

Responder::Reactor* Responder::OffThread(std::string_view method, Context* context,
                                         absl::AnyInvocable<absl::Status()> work) {
  return Later(method, context, [&](Done done) {
    threads_.Schedule([work = std::move(work), done = std::move(done)]() mutable { done(work()); });
  });
}

}  // namespace fuseline
