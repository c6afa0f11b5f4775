#include "server/service.h"

#include <memory>
#include <utility>

#include "server/execute_stream.h"

namespace fuseline {

Service::Reactor* Service::Execute(Context* context, const grpc::ByteBuffer* request,
                                   grpc::ByteBuffer* response) {
  return respond_.Later(execute_, context, response, [&](const Patience& patience, Answer answer) {
    v1::ExecuteRequest parsed;
    const absl::StatusOr<Payloads> payloads = Payloads::Parse(TakeBytes(request), &parsed);
    if (!payloads.ok()) return answer(payloads.status());
    engine_.Execute(parsed, *payloads, patience, std::move(answer));
  });
}

Stream* Service::ExecuteStream(Context* context) {
  return respond_.Converse(std::make_shared<fuseline::ExecuteStream>(engine_, *context, execute_));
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
