#include "server/engine.h"

#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "kernels/plan.h"
#include "server/call.h"
#include "server/warm_up.h"

namespace fuseline {
namespace {

void Describe(const DeviceInfo& info, v1::Device* device) {
  device->set_index(info.index);
  device->set_name(info.name);
  device->set_kind(info.is_gpu ? "gpu" : "cpu");
  device->set_driver(info.driver);
  device->set_compute_units(info.target.compute_units);
  device->set_memory_bytes(info.memory_bytes);
  device->set_main_loop(NameOf(info.target.loop));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Start(const EngineOptions& options) {
  auto engine = std::make_unique<Engine>(options);
  ASSIGN_OR_RETURN(engine->workers_, StartWorkers(options.devices, engine->scheduler_));
  engine->metrics_ = std::make_shared<Metrics>(engine->scheduler_, engine->workers_);
  for (const std::unique_ptr<Worker>& worker : engine->workers_) {
    const DeviceInfo& info = worker->info();
    LOG(INFO) << "device " << info.index << " (" << (info.is_gpu ? "gpu" : "cpu")
              << "): " << info.name << ", with the " << NameOf(info.target.loop) << " main loop";
  }
  return engine;
}

void Engine::Execute(const v1::ExecuteRequest& request, absl::Time deadline,
                     v1::ExecuteResponse* response, absl::AnyInvocable<void(absl::Status)> done) {
  absl::StatusOr<Call> call = Call::From(request, registry_, /*needs_elements=*/true);
  if (!call.ok()) {
    done(call.status());
    return;
  }
  Job job = call->ToJob();
  job.deadline = deadline;
  job.done = [this, call = *std::move(call), queued = absl::Now(), response,
              done = std::move(done)](const absl::StatusOr<Outcome>& outcome) mutable {
    if (outcome.ok()) {
      call.Reply(*outcome, queued, response);
      metrics_->RecordOutcome(*outcome, queued);
    }
    done(outcome.status());
  };
  scheduler_.Submit(std::move(job));
  for (const std::unique_ptr<Worker>& worker : workers_) worker->Wake();
}

absl::Status Engine::Validate(const v1::ExecuteRequest& request, v1::ValidateResponse* response) {
  ASSIGN_OR_RETURN(const Call call, Call::From(request, registry_, /*needs_elements=*/false));
  call.DescribeOutputs(response->mutable_outputs());
  return absl::OkStatus();
}

absl::Status Engine::Explain(const v1::ExecuteRequest& request, v1::ExplainResponse* response) {
  ASSIGN_OR_RETURN(const Call call, Call::From(request, registry_, /*needs_elements=*/false));
  const DeviceInfo& device = workers_[0]->info();
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(*call.graph, call.types, device.target));
  Describe(device, response->mutable_device());
  for (const Launch& launch : plan.launches) {
    v1::ExplainResponse::Kernel* kernel = response->add_kernels();
    kernel->set_name(launch.kernel);
    kernel->set_detail(launch.detail);
    for (const ValueId node : launch.nodes) kernel->add_nodes(call.graph->values[node].name);
  }
  response->set_batching(RowsAreIndependent(*call.graph, call.types)
                             ? v1::ExplainResponse::MERGED
                             : v1::ExplainResponse::STACKED);
  response->set_arena_bytes(plan.arena_bytes);
  return absl::OkStatus();
}

absl::Status Engine::RegisterGraph(const v1::RegisterGraphRequest& request,
                                   v1::RegisterGraphResponse* response) {
  const std::string id = GraphId(request.graph());
  if (!registry_.Find(id).ok()) {
    ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> graph, DecodeGraph(request.graph(), id));
    RETURN_IF_ERROR(WarmUp(graph, workers_));
    // If another call registered it meanwhile, the devices must hold that call's copy.
    if (const auto kept = registry_.Add(graph); kept != graph) {
      RETURN_IF_ERROR(WarmUp(kept, workers_));
    }
  }
  response->set_graph_id(id);
  return absl::OkStatus();
}

void Engine::ListDevices(v1::ListDevicesResponse* response) const {
  for (const std::unique_ptr<Worker>& worker : workers_) {
    Describe(worker->info(), response->add_devices());
  }
}

}  // namespace fuseline
