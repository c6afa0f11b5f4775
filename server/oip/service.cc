#include "server/oip/service.h"

#include <memory>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "graph/failure.h"
#include "inference/inference.grpc.pb.h"
#include "server/oip/describe.h"
#include "server/oip/infer.h"
#include "server/oip/stream.h"

namespace fuseline::oip {
namespace {

using namespace inference;  // NOLINT(google-build-using-namespace): each message is named once.
using Methods = Routes<GRPCInferenceService>;

// Null for a caller who may not use them.
Regions* For(const grpc::ServerContext& context, Regions* regions) {
  return regions != nullptr && IsLocalPeer(context.peer()) ? regions : nullptr;
}

absl::Status CheckRepository(const std::string& name) {
  if (name.empty()) return absl::OkStatus();
  return absl::UnimplementedError("there is one repository, so repository_name must be empty");
}

void ServeInference(Methods& routes, Responder& respond, Engine& engine, Regions* regions) {
  respond.Serve<ModelInferRequest>(routes.Unary("ModelInfer"),
                                   [&engine, regions](auto& in, Answer answer) {
                                     Infer(engine, in.request, in.payloads, in.call.patience(),
                                           For(in.call.context, regions), std::move(answer));
                                   });
  respond.ServeStream(routes.Streaming("ModelStreamInfer"), [regions](Stream::Setting setting) {
    const Regions* allowed = For(setting.call->context, regions);
    return std::make_shared<InferStream>(std::move(setting), allowed);
  });
}

void ServeServerState(Methods& routes, Responder& respond, Engine& engine, Regions* regions) {
  respond.ServeNow<ServerLiveRequest, ServerLiveResponse>(routes.Unary("ServerLive", Right::kProbe),
                                                          [&engine](auto& /*in*/, auto& out) {
                                                            out.set_live(engine.Liveness().ok());
                                                            return absl::OkStatus();
                                                          });
  respond.ServeNow<ServerReadyRequest, ServerReadyResponse>(
      routes.Unary("ServerReady", Right::kProbe), [&engine](auto& /*in*/, auto& out) {
        out.set_ready(engine.Readiness().ok());
        return absl::OkStatus();
      });
  respond.ServeNow<ServerMetadataRequest, ServerMetadataResponse>(
      routes.Unary("ServerMetadata"), [regions](auto& in, auto& out) {
        out.set_name("fuseline");
        out.set_version(FUSELINE_VERSION);
        for (const char* extension : {"model_configuration", "model_repository", "statistics"}) {
          out.add_extensions(extension);
        }
        if (For(in.call.context, regions) != nullptr) out.add_extensions("system_shared_memory");
        return absl::OkStatus();
      });
}

void ServeModelState(Methods& routes, Responder& respond, const ModelRepository& models) {
  const auto find = [&models](const auto& request) {
    return models.Find(request.name(), request.version());
  };
  respond.ServeNow<ModelReadyRequest, ModelReadyResponse>(
      routes.Unary("ModelReady"), [find](auto& in, auto& out) {
        const absl::Status found = find(in.request).status();
        out.set_ready(found.ok());
        return absl::IsUnavailable(found) ? absl::OkStatus() : found;
      });
  respond.ServeNow<ModelMetadataRequest, ModelMetadataResponse>(
      routes.Unary("ModelMetadata"), [find](auto& in, auto& out) -> absl::Status {
        ASSIGN_OR_RETURN(const auto served, find(in.request));
        Describe(*served, &out);
        return absl::OkStatus();
      });
  respond.ServeNow<ModelConfigRequest, ModelConfigResponse>(
      routes.Unary("ModelConfig"), [find](auto& in, auto& out) -> absl::Status {
        ASSIGN_OR_RETURN(const auto served, find(in.request));
        Describe(*served, out.mutable_config());
        return absl::OkStatus();
      });
  respond.ServeNow<ModelStatisticsRequest, ModelStatisticsResponse>(
      routes.Unary("ModelStatistics"), [find, &models](auto& in, auto& out) -> absl::Status {
        if (in.request.name().empty()) {
          for (const ModelState& state : models.Index()) {
            if (state.served != nullptr) Describe(*state.served, out.add_model_stats());
          }
          return absl::OkStatus();
        }
        ASSIGN_OR_RETURN(const auto served, find(in.request));
        Describe(*served, out.add_model_stats());
        return absl::OkStatus();
      });
}

void ServeRepository(Methods& routes, Responder& respond, ModelRepository& models) {
  respond.ServeNow<RepositoryIndexRequest, RepositoryIndexResponse>(
      routes.Unary("RepositoryIndex"), [&models](auto& in, auto& out) -> absl::Status {
        RETURN_IF_ERROR(CheckRepository(in.request.repository_name()));
        for (const ModelState& state : models.Index()) {
          if (state.served != nullptr || !in.request.ready()) Describe(state, out.add_models());
        }
        return absl::OkStatus();
      });
  respond.ServeOffThread<RepositoryModelLoadRequest, RepositoryModelLoadResponse>(
      routes.Unary("RepositoryModelLoad", Right::kAdmin),
      [&models](auto& in, auto& /*out*/) -> absl::Status {
        RETURN_IF_ERROR(CheckRepository(in.request.repository_name()));
        if (!in.request.parameters().empty()) {
          return absl::UnimplementedError(absl::StrCat(
              "the parameter ", Quote(in.request.parameters().begin()->first),
              " is not supported: a model comes from the model folder, and has no configuration"));
        }
        return models.Load(in.request.model_name());
      });
  respond.ServeOffThread<RepositoryModelUnloadRequest, RepositoryModelUnloadResponse>(
      routes.Unary("RepositoryModelUnload", Right::kAdmin),
      [&models](auto& in, auto& /*out*/) -> absl::Status {
        RETURN_IF_ERROR(CheckRepository(in.request.repository_name()));
        return models.Unload(in.request.model_name());
      });
}

void ServeSharedMemory(Methods& routes, Responder& respond, Regions* regions) {
  const auto if_allowed = [regions](auto work) {
    return [=](auto& in, auto& out) {
      Regions* allowed = For(in.call.context, regions);
      return allowed == nullptr ? NoSharedMemory() : work(*allowed, in.request, out);
    };
  };
  respond.ServeNow<SystemSharedMemoryStatusRequest, SystemSharedMemoryStatusResponse>(
      routes.Unary("SystemSharedMemoryStatus"),
      if_allowed([](Regions& all, auto& in, auto& out) { return all.Describe(in.name(), &out); }));
  respond.ServeNow<SystemSharedMemoryRegisterRequest, SystemSharedMemoryRegisterResponse>(
      routes.Unary("SystemSharedMemoryRegister"),
      if_allowed([](Regions& all, auto& in, auto& /*out*/) { return all.Register(in); }));
  respond.ServeNow<SystemSharedMemoryUnregisterRequest, SystemSharedMemoryUnregisterResponse>(
      routes.Unary("SystemSharedMemoryUnregister"),
      if_allowed([](Regions& all, auto& in, auto& /*out*/) {
        all.Unregister(in.name());
        return absl::OkStatus();
      }));
  respond.ServeNow<CudaSharedMemoryUnregisterRequest, CudaSharedMemoryUnregisterResponse>(
      routes.Unary("CudaSharedMemoryUnregister"), [](auto&, auto&) { return absl::OkStatus(); });
}

}  // namespace

std::unique_ptr<grpc::Service> MakeService(Engine& engine, Responder& respond, Regions* regions) {
  auto routes = std::make_unique<Methods>();
  ServeInference(*routes, respond, engine, regions);
  ServeServerState(*routes, respond, engine, regions);
  ServeModelState(*routes, respond, engine.models());
  ServeRepository(*routes, respond, engine.models());
  ServeSharedMemory(*routes, respond, regions);
  return routes;
}

}  // namespace fuseline::oip
