#include "server/service.h"

#include <utility>

#include "fuseline/v1/service.grpc.pb.h"
#include "server/execute_stream.h"

namespace fuseline {

std::unique_ptr<grpc::Service> MakeService(Engine& engine, Responder& respond) {
  auto routes = std::make_unique<Routes<v1::Fuseline>>();
  respond.Serve<v1::ExecuteRequest>(routes->Unary("Execute"), [&engine](auto& in, Answer answer) {
    Engine::Intake(engine).Execute(in.request, in.payloads, in.call.patience(), std::move(answer));
  });
  respond.ServeStream(routes->Streaming("ExecuteStream"), [](Stream::Setting setting) {
    return std::make_shared<ExecuteStream>(std::move(setting));
  });
  respond.ServeNow<v1::ExecuteRequest, v1::ValidateResponse>(
      routes->Unary("Validate"),
      [&engine](auto& in, auto& out) { return engine.Validate(in.request, in.payloads, &out); });
  respond.ServeOffThread<v1::ExecuteRequest, v1::ExplainResponse>(
      routes->Unary("Explain"),
      [&engine](auto& in, auto& out) { return engine.Explain(in.request, in.payloads, &out); });
  respond.ServeOffThread<v1::RegisterGraphRequest, v1::RegisterGraphResponse>(
      routes->Unary("RegisterGraph"), [&engine](auto& in, auto& out) {
        return engine.RegisterGraph(std::move(*in.request.mutable_graph()), in.payloads, &out);
      });
  respond.ServeNow<v1::ListDevicesRequest, v1::ListDevicesResponse>(
      routes->Unary("ListDevices"), [&engine](auto& /*in*/, auto& out) {
        engine.ListDevices(&out);
        return absl::OkStatus();
      });
  respond.ServeNow<v1::ListModelsRequest, v1::ListModelsResponse>(
      routes->Unary("ListModels"), [&engine](auto& /*in*/, auto& out) {
        engine.ListModels(&out);
        return absl::OkStatus();
      });
  return routes;
}

}  // namespace fuseline
