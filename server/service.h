// The fuseline.v1 gRPC service.

#pragma once

#include "fuseline/v1/service.grpc.pb.h"
#include "server/engine.h"
#include "server/responder.h"

namespace fuseline {

using Methods = Serving<
    v1::Fuseline::Service, v1::Fuseline::WithRawMethod_Execute,
    v1::Fuseline::WithRawMethod_ExecuteStream, v1::Fuseline::WithCallbackMethod_Validate,
    v1::Fuseline::WithCallbackMethod_Explain, v1::Fuseline::WithCallbackMethod_RegisterGraph,
    v1::Fuseline::WithCallbackMethod_ListDevices, v1::Fuseline::WithCallbackMethod_ListModels>;

// Calls that carry tensors are parsed here, and not by gRPC, which would copy them.
class Service final : public Methods {
 public:
  Service(Engine& engine, Responder& respond) : engine_(engine), respond_(respond) {}

  // Takes those calls from here on.
  void Start(const Queues& queues);

  using Context = Responder::Context;
  using Reactor = Responder::Reactor;

  Reactor* Validate(Context* context, const v1::ExecuteRequest* request,
                    v1::ValidateResponse* response) override;
  Reactor* Explain(Context* context, const v1::ExecuteRequest* request,
                   v1::ExplainResponse* response) override;
  Reactor* RegisterGraph(Context* context, const v1::RegisterGraphRequest* request,
                         v1::RegisterGraphResponse* response) override;
  Reactor* ListDevices(Context* context, const v1::ListDevicesRequest* request,
                       v1::ListDevicesResponse* response) override;
  Reactor* ListModels(Context* context, const v1::ListModelsRequest* request,
                      v1::ListModelsResponse* response) override;

 private:
  Engine& engine_;
  Responder& respond_;
};

}  // namespace fuseline
