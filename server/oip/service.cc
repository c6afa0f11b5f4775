#include "server/oip/service.h"

#include <memory>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "graph/failure.h"
#include "server/oip/describe.h"
#include "server/oip/infer.h"
#include "server/oip/stream.h"

namespace fuseline::oip {
namespace {

absl::Status CheckRepository(const std::string& name) {
  if (name.empty()) return absl::OkStatus();
  return absl::UnimplementedError("there is one repository, so repository_name must be empty");
}

}  // namespace

void Service::Start(const Queues& queues) {
  respond_.Serve<inference::ModelInferRequest>(
      "ModelInfer", queues,
      [this](Responder::Unary& call, auto* queue, Sequel* then) {
        RequestModelInfer(&call.context, &call.request, &call.responder, queue, queue, then);
      },
      [this](const Responder::Unary& call, const inference::ModelInferRequest& request,
             const Payloads& payloads, Answer answer) {
        Infer(engine_, request, payloads, call.patience(), RegionsFor(call.context),
              std::move(answer));
      });
  respond_.Serve(
      queues,
      [this](Stream::Call& call, auto* queue, Sequel* then) {
        RequestModelStreamInfer(&call.context, &call.responder, queue, queue, then);
      },
      [this](const auto& call) {
        return std::make_shared<InferStream>(engine_, call, RegionsFor(call->context));
      });
}

Service::Reactor* Service::ServerLive(Context* context,
                                      const inference::ServerLiveRequest* /*request*/,
                                      inference::ServerLiveResponse* response) {
  return respond_.Now("ServerLive", context, [&]() -> absl::Status {
    response->set_live(true);
    return absl::OkStatus();
  });
}

Service::Reactor* Service::ServerReady(Context* context,
                                       const inference::ServerReadyRequest* /*request*/,
                                       inference::ServerReadyResponse* response) {
  return respond_.Now("ServerReady", context, [&]() -> absl::Status {
    response->set_ready(engine_.models().has_loaded_all());
    return absl::OkStatus();
  });
}

Service::Reactor* Service::ServerMetadata(Context* context,
                                          const inference::ServerMetadataRequest* /*request*/,
                                          inference::ServerMetadataResponse* response) {
  return respond_.Now("ServerMetadata", context, [&]() -> absl::Status {
    response->set_name("fuseline");
    response->set_version(FUSELINE_VERSION);
    for (const char* extension : {"model_configuration", "model_repository", "statistics"}) {
      response->add_extensions(extension);
    }
    if (RegionsFor(*context) != nullptr) response->add_extensions("system_shared_memory");
    return absl::OkStatus();
  });
}

Service::Reactor* Service::ModelReady(Context* context, const inference::ModelReadyRequest* request,
                                      inference::ModelReadyResponse* response) {
  return respond_.Now("ModelReady", context, [&]() -> absl::Status {
    const absl::Status found = engine_.models().Find(request->name(), request->version()).status();
    response->set_ready(found.ok());
    return absl::IsUnavailable(found) ? absl::OkStatus() : found;
  });
}

Service::Reactor* Service::ModelMetadata(Context* context,
                                         const inference::ModelMetadataRequest* request,
                                         inference::ModelMetadataResponse* response) {
  return respond_.Now("ModelMetadata", context, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto served, engine_.models().Find(request->name(), request->version()));
    Describe(*served, response);
    return absl::OkStatus();
  });
}

Service::Reactor* Service::ModelConfig(Context* context,
                                       const inference::ModelConfigRequest* request,
                                       inference::ModelConfigResponse* response) {
  return respond_.Now("ModelConfig", context, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto served, engine_.models().Find(request->name(), request->version()));
    Describe(*served, response->mutable_config());
    return absl::OkStatus();
  });
}

Service::Reactor* Service::ModelStatistics(Context* context,
                                           const inference::ModelStatisticsRequest* request,
                                           inference::ModelStatisticsResponse* response) {
  return respond_.Now("ModelStatistics", context, [&]() -> absl::Status {
    if (request->name().empty()) {
      for (const ModelState& state : engine_.models().Index()) {
        if (state.served != nullptr) Describe(*state.served, response->add_model_stats());
      }
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const auto served, engine_.models().Find(request->name(), request->version()));
    Describe(*served, response->add_model_stats());
    return absl::OkStatus();
  });
}

Service::Reactor* Service::RepositoryIndex(Context* context,
                                           const inference::RepositoryIndexRequest* request,
                                           inference::RepositoryIndexResponse* response) {
  return respond_.Now("RepositoryIndex", context, [&]() -> absl::Status {
    RETURN_IF_ERROR(CheckRepository(request->repository_name()));
    for (const ModelState& state : engine_.models().Index()) {
      if (state.served != nullptr || !request->ready()) Describe(state, response->add_models());
    }
    return absl::OkStatus();
  });
}

Service::Reactor* Service::RepositoryModelLoad(
    Context* context, const inference::RepositoryModelLoadRequest* request,
    inference::RepositoryModelLoadResponse* /*response*/) {
  return respond_.OffThread("RepositoryModelLoad", context, [this, request]() -> absl::Status {
    RETURN_IF_ERROR(CheckRepository(request->repository_name()));
    if (!request->parameters().empty()) {
      return absl::UnimplementedError(absl::StrCat(
          "the parameter ", Quote(request->parameters().begin()->first),
          " is not supported: a model comes from the model folder, and has no configuration"));
    }
    return engine_.models().Load(request->model_name());
  });
}

Service::Reactor* Service::RepositoryModelUnload(
    Context* context, const inference::RepositoryModelUnloadRequest* request,
    inference::RepositoryModelUnloadResponse* /*response*/) {
  return respond_.OffThread("RepositoryModelUnload", context, [this, request]() -> absl::Status {
    RETURN_IF_ERROR(CheckRepository(request->repository_name()));
    return engine_.models().Unload(request->model_name());
  });
}

Regions* Service::RegionsFor(const grpc::ServerContextBase& context) {
  return shared_memory_ && IsLocalPeer(context.peer()) ? &regions_ : nullptr;
}

Service::Reactor* Service::WithRegions(std::string_view method, Context* context,
                                       absl::FunctionRef<absl::Status(Regions&)> work) {
  return respond_.Now(method, context, [&] {
    Regions* regions = RegionsFor(*context);
    return regions == nullptr ? NoSharedMemory() : work(*regions);
  });
}

Service::Reactor* Service::SystemSharedMemoryStatus(
    Context* context, const inference::SystemSharedMemoryStatusRequest* request,
    inference::SystemSharedMemoryStatusResponse* response) {
  return WithRegions("SystemSharedMemoryStatus", context,
                     [&](Regions& regions) { return regions.Describe(request->name(), response); });
}

Service::Reactor* Service::SystemSharedMemoryRegister(
    Context* context, const inference::SystemSharedMemoryRegisterRequest* request,
    inference::SystemSharedMemoryRegisterResponse* /*response*/) {
  return WithRegions("SystemSharedMemoryRegister", context,
                     [&](Regions& regions) { return regions.Register(*request); });
}

Service::Reactor* Service::SystemSharedMemoryUnregister(
    Context* context, const inference::SystemSharedMemoryUnregisterRequest* request,
    inference::SystemSharedMemoryUnregisterResponse* /*response*/) {
  return WithRegions("SystemSharedMemoryUnregister", context, [&](Regions& regions) {
    regions.Unregister(request->name());
    return absl::OkStatus();
  });
}

Service::Reactor* Service::CudaSharedMemoryUnregister(
    Context* context, const inference::CudaSharedMemoryUnregisterRequest* /*request*/,
    inference::CudaSharedMemoryUnregisterResponse* /*response*/) {
  return respond_.Now("CudaSharedMemoryUnregister", context, [] { return absl::OkStatus(); });
}

}  // namespace fuseline::oip
