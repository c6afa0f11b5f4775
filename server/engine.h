// The server without its transport: registry, models, scheduler, workers and metrics, behind the
// API's messages.

#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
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
#include "server/sweeper.h"
#include "worker/worker.h"

namespace fuseline {

struct EngineOptions {
  DeviceOptions devices;
  RequestLimits limits;
  SchedulerOptions scheduler;
  RegistryOptions registry;
  ModelOptions models;
};

inline absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

// Ends a call, with its serialized response. Called exactly once, on any thread.
using Answer = absl::AnyInvocable<void(absl::StatusOr<absl::Cord>)>;

// Thread-safe. service.proto says what each method does. Every Execute must have been answered
// before the engine is destroyed.
class Engine {
 public:
  // Sets environment variables for the drivers, so call it before starting other threads.
  static absl::StatusOr<std::unique_ptr<Engine>> Start(const EngineOptions& options);

  // Calls that arrived together, from one caller. Each is validated on the caller's thread, and a
  // bad one is answered at once. The others are queued when this is destroyed. Not thread-safe.
  class Intake {
   public:
    explicit Intake(Engine& engine) : engine_(engine) {}
    Intake(const Intake&) = delete;
    Intake& operator=(const Intake&) = delete;
    ~Intake();

    // The request must outlive the next one's call of this.
    void Execute(const v1::ExecuteRequest& request, const Payloads& payloads,
                 const Patience& patience, Answer answer);

    // What Execute does after decoding, for any protocol. `served` is the model that the call is
    // to, if any, and counts a call that failed to decode too. `reply` makes the answer of one that
    // ran.
    using Reply = absl::AnyInvocable<absl::StatusOr<absl::Cord>(const Call&, const Outcome&,
                                                                absl::Time queued)>;
    void Run(std::shared_ptr<ServedModel> served, absl::StatusOr<Call> call, const Urgency& urgency,
             Reply reply, Answer answer);

   private:
    Engine& engine_;
    std::vector<Job> jobs_;
    const v1::ExecuteRequest* last_ = nullptr;  // If it was valid, and so made the last job.
  };

  // Sets the flag of a Patience, and soon answers its calls that are still waiting.
  void Cancel(std::atomic<bool>& cancelled);

  // Fails as Run would for want of room.
  absl::Status CheckRoom(const Model& model, const Urgency& urgency, int64_t bytes) {
    return scheduler_.CheckRoom(OwnerOf(model), urgency.priority, urgency.patience.deadline, bytes);
  }

  // As the scheduler's. CheckRoom fails if there is no room for so many more.
  void Hold(int64_t bytes) { scheduler_.Hold(bytes); }
  absl::Status CheckRoom(int64_t bytes) {
    return scheduler_.CheckRoom(0, Priority::kNormal, absl::InfiniteFuture(), bytes);
  }

  // An input that `fill` writes, on the caller's thread, where the devices fetch it best.
  absl::StatusOr<absl::Cord> Stage(int64_t bytes, absl::FunctionRef<absl::Status(char*)> fill) {
    return workers_[0]->Stage(bytes, fill);
  }

  absl::Status Validate(const v1::ExecuteRequest& request, const Payloads& payloads,
                        v1::ValidateResponse* response);
  absl::Status Explain(const v1::ExecuteRequest& request, const Payloads& payloads,
                       v1::ExplainResponse* response);
  // Blocks while kernels compile.
  absl::Status RegisterGraph(v1::Graph graph, const Payloads& payloads,
                             v1::RegisterGraphResponse* response);
  void ListDevices(v1::ListDevicesResponse* response) const;
  void ListModels(v1::ListModelsResponse* response) const;

  // Those that were in the folder at the start. Blocks until each is ready or has failed.
  void LoadModels();

  // It is live unless a device has failed for good, which only a restart can mend.
  absl::Status Liveness() const;
  // It is ready once it has loaded its models, for as long as any device is healthy.
  absl::Status Readiness() const;
  // Calls `tell` now and after each change, one call at a time.
  void OnReadinessChange(std::function<void(bool ready)> tell);
  // For good. It goes on serving.
  void GoUnready();
  // Answers every request with this, even those that a device has.
  void GiveUp(const absl::Status& refusal);

  ModelRepository& models() { return *models_; }
  Metrics& metrics() const { return *metrics_; }
  const RequestLimits& limits() const { return limits_; }

  explicit Engine(const EngineOptions& options)  // For Start.
      : limits_(options.limits), registry_(options.registry), scheduler_(options.scheduler) {}
  ~Engine() { Refresh(Phase::kEnding); }

 private:
  // In the first and the last, the workers are not all there.
  enum class Phase : uint8_t { kStarting, kLoading, kServing, kDraining, kEnding };

  // Moves on to that phase, if it is a later one, and acts on the devices' health.
  void Refresh(Phase phase);
  int64_t Count(Health health) const;

  // Decodes it, and calls `prepare`, only if it is not registered yet.
  using Preparation = absl::FunctionRef<absl::Status(const std::shared_ptr<const Graph>&)>;
  absl::StatusOr<std::shared_ptr<const Graph>> Keep(v1::Graph message, const Payloads& payloads,
                                                    Preparation prepare);

  // Sets `served` if the request is to a model.
  absl::StatusOr<Call> Decode(const v1::ExecuteRequest& request, const Decoding& how,
                              std::shared_ptr<ServedModel>& served);
  void Sweep(Abandoned& abandoned);

  const RequestLimits limits_;
  std::atomic<Phase> phase_ = Phase::kStarting;  // Changed only with the lock.
  absl::Mutex mutex_;
  std::function<void(bool)> tell_ ABSL_GUARDED_BY(mutex_);
  Registry registry_;
  Scheduler scheduler_;
  std::unique_ptr<Metrics> metrics_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::unique_ptr<ModelRepository> models_;
  Sweeper sweeper_{[this](Abandoned& abandoned) { Sweep(abandoned); }};
};

}  // namespace fuseline
