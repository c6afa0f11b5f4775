#include "server/service.h"

#include <utility>

#include "absl/time/time.h"

namespace fuseline {

Service::Reactor* Service::Execute(Context* context, const v1::ExecuteRequest* request,
                                   v1::ExecuteResponse* response) {
  return respond_.Later("Execute", context, [&](Done done) {
    engine_.Execute(*request, absl::FromChrono(context->deadline()), response, std::move(done));
  });
}

Service::Reactor* Service::Validate(Context* context, const v1::ExecuteRequest* request,
                                    v1::ValidateResponse* response) {
  return respond_.Now("Validate", context, [&] { return engine_.Validate(*request, response); });
}

Service::Reactor* Service::Explain(Context* context, const v1::ExecuteRequest* request,
                                   v1::ExplainResponse* response) {
  return respond_.Now("Explain", context, [&] { return engine_.Explain(*request, response); });
}

Service::Reactor* Service::RegisterGraph(Context* context, const v1::RegisterGraphRequest* request,
                                         v1::RegisterGraphResponse* response) {
  return respond_.OffThread("RegisterGraph", context,
                            [=, this] { return engine_.RegisterGraph(*request, response); });
}

Service::Reactor* Service::ListDevices(Context* context, const v1::ListDevicesRequest* /*request*/,
                                       v1::ListDevicesResponse* response) {
  return respond_.Now("ListDevices", context, [&] {
    engine_.ListDevices(response);
    return absl::OkStatus();
  });
}

Service::Reactor* Service::ListModels(Context* context, const v1::ListModelsRequest* /*request*/,
                                      v1::ListModelsResponse* response) {
  return respond_.Now("ListModels", context, [&] {
    engine_.ListModels(response);
    return absl::OkStatus();
  });
}

}  // namespace fuseline
