// The server without its transport: registry, models, scheduler, workers and metrics, behind the
// API's messages.

#pragma once

#include <memory>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "fuseline/v1/service.pb.h"
#include "server/call.h"
#include "server/metrics.h"
#include "server/models/repository.h"
#include "server/registry.h"
#include "server/scheduler.h"
#include "worker/worker.h"

namespace fuseline {

struct EngineOptions {
  DeviceOptions devices;
  SchedulerOptions scheduler;
  RegistryOptions registry;
  ModelOptions models;
};

// Thread-safe. service.proto says what each method does. Every Execute must have been answered
// before the engine is destroyed.
class Engine {
 public:
  // Sets environment variables for the drivers, so call it before starting other threads.
  static absl::StatusOr<std::unique_ptr<Engine>> Start(const EngineOptions& options);

  // Validates on the caller's thread, and never waits for a device. The messages must last until
  // `done` is called, which may be before this returns.
  void Execute(const v1::ExecuteRequest& request, absl::Time deadline,
               v1::ExecuteResponse* response, Done done);

  // What Execute does after decoding, for any protocol. `served` is the model that the call is to,
  // if any, and counts a call that failed to decode too. `reply` precedes a successful `done`.
  using Reply = absl::AnyInvocable<void(const Call&, const Outcome&, absl::Time queued)>;
  void Run(std::shared_ptr<ServedModel> served, absl::StatusOr<Call> call, absl::Time deadline,
           Reply reply, Done done);

  absl::Status Validate(const v1::ExecuteRequest& request, v1::ValidateResponse* response);
  absl::Status Explain(const v1::ExecuteRequest& request, v1::ExplainResponse* response);
  // Blocks while kernels compile.
  absl::Status RegisterGraph(const v1::RegisterGraphRequest& request,
                             v1::RegisterGraphResponse* response);
  void ListDevices(v1::ListDevicesResponse* response) const;
  void ListModels(v1::ListModelsResponse* response) const;

  // Empty until its LoadAll is called.
  ModelRepository& models() { return *models_; }
  const std::shared_ptr<Metrics>& metrics() const { return metrics_; }

  explicit Engine(const EngineOptions& options)  // For Start.
      : registry_(options.registry), scheduler_(options.scheduler) {}

 private:
  // Sets `served` if the request is to a model.
  absl::StatusOr<Call> Decode(const v1::ExecuteRequest& request, bool needs_elements,
                              std::shared_ptr<ServedModel>& served);

  Registry registry_;
  Scheduler scheduler_;
  std::shared_ptr<Metrics> metrics_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::unique_ptr<ModelRepository> models_;
};

}  // namespace fuseline
