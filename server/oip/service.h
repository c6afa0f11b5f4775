// The Open Inference Protocol's gRPC service. docs/models.md says what it serves.

#pragma once

#include "inference/inference.grpc.pb.h"
#include "server/engine.h"
#include "server/oip/shared_memory.h"
#include "server/responder.h"

namespace fuseline::oip {

using Api = inference::GRPCInferenceService;
using Methods =
    Serving<Api::Service, Api::WithRawMethod_ModelInfer, Api::WithRawMethod_ModelStreamInfer,
            Api::WithCallbackMethod_ServerLive, Api::WithCallbackMethod_ServerReady,
            Api::WithCallbackMethod_ServerMetadata, Api::WithCallbackMethod_ModelReady,
            Api::WithCallbackMethod_ModelMetadata, Api::WithCallbackMethod_ModelConfig,
            Api::WithCallbackMethod_ModelStatistics, Api::WithCallbackMethod_RepositoryIndex,
            Api::WithCallbackMethod_RepositoryModelLoad,
            Api::WithCallbackMethod_RepositoryModelUnload,
            Api::WithCallbackMethod_SystemSharedMemoryStatus,
            Api::WithCallbackMethod_SystemSharedMemoryRegister,
            Api::WithCallbackMethod_SystemSharedMemoryUnregister,
            Api::WithCallbackMethod_CudaSharedMemoryUnregister>;

class Service final : public Methods {
 public:
  Service(Engine& engine, Responder& respond, bool shared_memory)
      : engine_(engine), respond_(respond), shared_memory_(shared_memory) {}

  // Takes the calls that carry tensors from here on.
  void Start(const Queues& queues);

  using Context = Responder::Context;
  using Reactor = Responder::Reactor;

  Reactor* ServerLive(Context* context, const inference::ServerLiveRequest* request,
                      inference::ServerLiveResponse* response) override;
  Reactor* ServerReady(Context* context, const inference::ServerReadyRequest* request,
                       inference::ServerReadyResponse* response) override;
  Reactor* ServerMetadata(Context* context, const inference::ServerMetadataRequest* request,
                          inference::ServerMetadataResponse* response) override;
  Reactor* ModelReady(Context* context, const inference::ModelReadyRequest* request,
                      inference::ModelReadyResponse* response) override;
  Reactor* ModelMetadata(Context* context, const inference::ModelMetadataRequest* request,
                         inference::ModelMetadataResponse* response) override;
  Reactor* ModelConfig(Context* context, const inference::ModelConfigRequest* request,
                       inference::ModelConfigResponse* response) override;
  Reactor* ModelStatistics(Context* context, const inference::ModelStatisticsRequest* request,
                           inference::ModelStatisticsResponse* response) override;
  Reactor* RepositoryIndex(Context* context, const inference::RepositoryIndexRequest* request,
                           inference::RepositoryIndexResponse* response) override;
  Reactor* RepositoryModelLoad(Context* context,
                               const inference::RepositoryModelLoadRequest* request,
                               inference::RepositoryModelLoadResponse* response) override;
  Reactor* RepositoryModelUnload(Context* context,
                                 const inference::RepositoryModelUnloadRequest* request,
                                 inference::RepositoryModelUnloadResponse* response) override;
  Reactor* SystemSharedMemoryStatus(Context* context,
                                    const inference::SystemSharedMemoryStatusRequest* request,
                                    inference::SystemSharedMemoryStatusResponse* response) override;
  Reactor* SystemSharedMemoryRegister(
      Context* context, const inference::SystemSharedMemoryRegisterRequest* request,
      inference::SystemSharedMemoryRegisterResponse* response) override;
  Reactor* SystemSharedMemoryUnregister(
      Context* context, const inference::SystemSharedMemoryUnregisterRequest* request,
      inference::SystemSharedMemoryUnregisterResponse* response) override;
  Reactor* CudaSharedMemoryUnregister(
      Context* context, const inference::CudaSharedMemoryUnregisterRequest* request,
      inference::CudaSharedMemoryUnregisterResponse* response) override;

 private:
  // Null for a caller who may not use them.
  Regions* RegionsFor(const grpc::ServerContextBase& context);
  Reactor* WithRegions(std::string_view method, Context* context,
                       absl::FunctionRef<absl::Status(Regions&)> work);

  Engine& engine_;
  Responder& respond_;
  const bool shared_memory_;
  Regions regions_;
};

}  // namespace fuseline::oip
