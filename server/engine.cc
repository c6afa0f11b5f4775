#include "server/engine.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "graph/failure.h"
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
  engine->models_ = std::make_unique<ModelRepository>(options.models, engine->workers_);
  for (const std::unique_ptr<Worker>& worker : engine->workers_) {
    const DeviceInfo& info = worker->info();
    LOG(INFO) << "device " << info.index << " (" << (info.is_gpu ? "gpu" : "cpu")
              << "): " << info.name << ", with the " << NameOf(info.target.loop) << " main loop";
  }
  return engine;
}

absl::StatusOr<Call> Engine::Decode(const v1::ExecuteRequest& request, const Decoding& how,
                                    std::shared_ptr<ServedModel>& served) {
  if (!v1::Priority_IsValid(request.priority())) {
    return Invalid(Reason::kBadInput, "unknown priority ", request.priority());
  }
  if (!request.has_model()) return Call::From(request, registry_, how);
  ASSIGN_OR_RETURN(served, models_->Find(request.model()));
  return Call::From(request, served->model, how);
}

void Engine::Intake::Execute(const v1::ExecuteRequest& request, const Payloads& payloads,
                             const Patience& patience, Answer answer) {
  std::shared_ptr<ServedModel> served;
  absl::StatusOr<Call> call = engine_.Decode(request, {&payloads}, served);
  Priority priority = request.priority() == v1::HIGH ? Priority::kHigh : Priority::kNormal;
  if (request.priority() == v1::LOW) priority = Priority::kLow;
  Run(std::move(served), std::move(call), {priority, patience}, &Call::Reply, std::move(answer));
}

void Engine::Intake::Run(std::shared_ptr<ServedModel> served, absl::StatusOr<Call> call,
                         const Urgency& urgency, Reply reply, Answer answer) {
  const absl::Time queued = absl::Now();
  if (!call.ok()) {
    if (served != nullptr) served->statistics.Record(queued, call.status());
    answer(call.status());
    return;
  }
  Job job = call->TakeJob();
  job.priority = urgency.priority;
  job.patience = urgency.patience;
  job.done = [&metrics = *engine_.metrics_, served = std::move(served), call = *std::move(call),
              queued, reply = std::move(reply),
              answer = std::move(answer)](const absl::StatusOr<Outcome>& outcome) mutable {
    if (outcome.ok()) metrics.RecordOutcome(*outcome, queued);
    const absl::Status status = outcome.ok() ? call.CheckOutcome(*outcome) : outcome.status();
    absl::StatusOr<absl::Cord> response = status.ok() ? reply(call, *outcome, queued) : status;
    if (served != nullptr && response.ok()) served->statistics.Record(queued, outcome);
    if (served != nullptr && !response.ok()) served->statistics.Record(queued, response.status());
    answer(std::move(response));
  };
  jobs_.push_back(std::move(job));
}

Engine::Intake::~Intake() {
  if (jobs_.empty()) return;
  Patience least = jobs_[0].patience;
  for (const Job& job : jobs_) least.deadline = std::min(least.deadline, job.patience.deadline);
  engine_.scheduler_.Submit(absl::MakeSpan(jobs_),
                            [&](Job& large) { engine_.workers_[0]->Stage(large); });
  engine_.sweeper_.SweepAt(least.cancelled != nullptr && *least.cancelled ? absl::Now()
                                                                          : least.deadline);
}

void Engine::Cancel(std::atomic<bool>& cancelled) {
  cancelled = true;
  sweeper_.SweepAt(absl::Now());
}

void Engine::Sweep(Abandoned& abandoned) {
  scheduler_.Sweep(abandoned);
  for (const std::unique_ptr<Worker>& worker : workers_) worker->Sweep(abandoned);
}

absl::StatusOr<absl::Cord> Engine::Stage(int64_t bytes,
                                         absl::FunctionRef<absl::Status(char*)> fill) {
  if (bytes >= kLargeTensorBytes) return workers_[0]->Stage(bytes, fill);
  std::string few(bytes, '\0');
  RETURN_IF_ERROR(fill(few.data()));
  return absl::Cord(std::move(few));
}

absl::Status Engine::Validate(const v1::ExecuteRequest& request, v1::ValidateResponse* response) {
  std::shared_ptr<ServedModel> served;
  ASSIGN_OR_RETURN(const Call call, Decode(request, {.needs_elements = false}, served));
  call.DescribeOutputs(response->mutable_outputs());
  return absl::OkStatus();
}

absl::Status Engine::Explain(const v1::ExecuteRequest& request, v1::ExplainResponse* response) {
  std::shared_ptr<ServedModel> served;
  ASSIGN_OR_RETURN(const Call call, Decode(request, {.needs_elements = false}, served));
  const DeviceInfo& device = workers_[0]->info();
  ASSIGN_OR_RETURN(const Plan plan, call.PlanFor(device.target));
  Describe(device, response->mutable_device());
  for (const Launch& launch : plan.launches) {
    v1::ExplainResponse::Kernel* kernel = response->add_kernels();
    kernel->set_name(launch.kernel);
    kernel->set_detail(launch.detail);
    for (const ValueId node : launch.nodes) {
      const std::string& name = call.graph->values[node].name;  // An ONNX node may be several.
      if (std::ranges::count(kernel->nodes(), name) == 0) kernel->add_nodes(name);
    }
  }
  response->set_batching(call.signature->rows_independent ? v1::ExplainResponse::MERGED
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

void Engine::ListModels(v1::ListModelsResponse* response) const {
  for (const ModelState& state : models_->Index()) {
    v1::Model* model = response->add_models();
    model->set_name(state.name);
    model->set_state(state.word());
    model->set_reason(state.reason);
    if (state.served == nullptr) continue;
    model->set_version(state.served->version);
    const Model& served = *state.served->model;
    for (const auto& [name, type] : served.inputs()) Describe(name, type, model->add_inputs());
    for (const auto& [name, type] : served.outputs()) Describe(name, type, model->add_outputs());
  }
}

}  // namespace fuseline
