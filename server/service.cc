#include "server/service.h"

#include <utility>

#include "absl/time/clock.h"
#include "proto/status_codec.h"

namespace fuseline {

absl::AnyInvocable<void(absl::Status)> Service::Begin(std::string_view method, Reactor* reactor) {
  return [this, method, reactor, start = absl::Now()](const absl::Status& status) {
    engine_.metrics()->RecordCall(method, status, absl::Now() - start);
    reactor->Finish(ToGrpcStatus(status));
  };
}

Service::Reactor* Service::Execute(Context* context, const v1::ExecuteRequest* request,
                                   v1::ExecuteResponse* response) {
  Reactor* reactor = context->DefaultReactor();
  engine_.Execute(*request, absl::FromChrono(context->deadline()), response,
                  Begin("Execute", reactor));
  return reactor;
}

Service::Reactor* Service::Validate(Context* context, const v1::ExecuteRequest* request,
                                    v1::ValidateResponse* response) {
  Reactor* reactor = context->DefaultReactor();
  Begin("Validate", reactor)(engine_.Validate(*request, response));
  return reactor;
}

Service::Reactor* Service::Explain(Context* context, const v1::ExecuteRequest* request,
                                   v1::ExplainResponse* response) {
  Reactor* reactor = context->DefaultReactor();
  Begin("Explain", reactor)(engine_.Explain(*request, response));
  return reactor;
}

Service::Reactor* Service::RegisterGraph(Context* context, const v1::RegisterGraphRequest* request,
                                         v1::RegisterGraphResponse* response) {
  Reactor* reactor = context->DefaultReactor();
  registrations_.Schedule(
      [this, request, response, end = Begin("RegisterGraph", reactor)]() mutable {
        end(engine_.RegisterGraph(*request, response));
      });
  return reactor;
}

Service::Reactor* Service::ListDevices(Context* context, const v1::ListDevicesRequest* /*request*/,
                                       v1::ListDevicesResponse* response) {
  Reactor* reactor = context->DefaultReactor();
  engine_.ListDevices(response);
  Begin("ListDevices", reactor)(absl::OkStatus());
  return reactor;
}

}  // namespace fuseline
