#include "server/oip/service.h"

#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "graph/failure.h"
#include "server/oip/describe.h"
#include "server/oip/infer.h"

namespace fuseline::oip {
namespace {

absl::Status CheckRepository(const std::string& name) {
  if (name.empty()) return absl::OkStatus();
  return absl::UnimplementedError("there is one repository, so repository_name must be empty");
}

}  // namespace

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

Service::Reactor* Service::ModelInfer(Context* context, const inference::ModelInferRequest* request,
                                      inference::ModelInferResponse* response) {
  return respond_.Later("ModelInfer", context, [&](Done done) {
    Infer(engine_, *request, absl::FromChrono(context->deadline()), response, std::move(done));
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

Stream* Service::ModelStreamInfer(Context* context) {
  const std::shared_ptr<Stream> stream = Stream::Start(engine_, *context);
  const absl::MutexLock lock(mutex_);
  std::erase_if(streams_, [](const std::weak_ptr<Stream>& other) { return other.expired(); });
  streams_.push_back(stream);
  return stream.get();
}

void Service::CloseStreams() {
  const absl::MutexLock lock(mutex_);
  for (const std::weak_ptr<Stream>& open : streams_) {
    if (const std::shared_ptr<Stream> stream = open.lock()) {
      stream->Close(absl::UnavailableError("the server is shutting down"));
    }
  }
}

}  // namespace fuseline::oip
