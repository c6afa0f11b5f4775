#include "server/service.h"

#include <memory>
#include <utility>

#include "server/execute_stream.h"

namespace fuseline {

void Service::Start(const Queues& queues) {
  respond_.Serve<v1::ExecuteRequest>(
      "Execute", queues,
      [this](Responder::Unary& call, auto* queue, Sequel* then) {
        RequestExecute(&call.context, &call.request, &call.responder, queue, queue, then);
      },
      [this](const Responder::Unary& call, const v1::ExecuteRequest& request,
             const Payloads& payloads, Answer answer) {
        Engine::Intake(engine_).Execute(request, payloads, call.patience(), std::move(answer));
      });
  respond_.Serve(
      queues,
      [this](Stream::Call& call, auto* queue, Sequel* then) {
        RequestExecuteStream(&call.context, &call.responder, queue, queue, then);
      },
      [this](auto call) {
        return std::make_shared<fuseline::ExecuteStream>(engine_, std::move(call));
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
