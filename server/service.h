// The fuseline.v1 gRPC service, on the callback API: no call holds a thread while it waits.

#pragma once

#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "fuseline/v1/service.grpc.pb.h"
#include "server/engine.h"
#include "worker/task_pool.h"

namespace fuseline {

class Service final : public v1::Fuseline::CallbackService {
 public:
  explicit Service(Engine& engine) : engine_(engine) {}

  using Context = grpc::CallbackServerContext;
  using Reactor = grpc::ServerUnaryReactor;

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

 private:
  // Starts a call's clock, and returns the function that records the call and ends it.
  absl::AnyInvocable<void(absl::Status)> Begin(std::string_view method, Reactor* reactor);

  Engine& engine_;
  TaskPool registrations_{4};  // They compile, which would stall gRPC's threads.
};

}  // namespace fuseline
