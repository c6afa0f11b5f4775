// The fuseline.v1 gRPC service.

#pragma once

#include "fuseline/v1/service.grpc.pb.h"
#include "server/engine.h"
#include "server/responder.h"

namespace fuseline {

class Service final : public v1::Fuseline::CallbackService {
 public:
  Service(Engine& engine, Responder& respond) : engine_(engine), respond_(respond) {}

  using Context = Responder::Context;
  using Reactor = Responder::Reactor;

  Reactor* Execute(Context* context, const v1::ExecuteRequest* request,
                   v1::ExecuteResponse* response) override;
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
