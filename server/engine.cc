#include "server/engine.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/container/flat_hash_set.h"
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
  std::set<std::string> names;
  if (const std::filesystem::path& folder = options.models.folder; !folder.empty()) {
    ASSIGN_OR_RETURN(names, ListModelNames(folder),
                     _.SetPrepend() << "cannot read the model folder ");
  }
  const auto changed = [self = engine.get()] { self->Refresh(Phase::kStarting); };
  ASSIGN_OR_RETURN(engine->workers_, StartWorkers(options.devices, engine->scheduler_, changed));
  engine->models_ = std::make_unique<ModelRepository>(options.models, std::move(names),
                                                      options.limits, engine->workers_);
  engine->metrics_ =
      std::make_unique<Metrics>(engine->scheduler_, engine->workers_, *engine->models_);
  engine->Refresh(Phase::kLoading);
  for (const std::unique_ptr<Worker>& worker : engine->workers_) {
    const DeviceInfo& info = worker->info();
    LOG(INFO) << "device " << info.index << " (" << (info.is_gpu ? "gpu" : "cpu")
              << "): " << info.name << ", with the " << NameOf(info.target.loop) << " main loop";
  }
  return engine;
}

void Engine::LoadModels() {
  models_->LoadFirst();
  Refresh(Phase::kServing);
}

int64_t Engine::Count(Health health) const {
  return std::ranges::count(workers_, health, &Worker::health);
}

absl::Status Engine::Liveness() const {
  if (Count(Health::kFailed) == 0) return absl::OkStatus();
  return absl::UnavailableError("a device has failed, and the server needs a restart");
}

absl::Status Engine::Readiness() const {
  if (phase_ < Phase::kServing) return absl::UnavailableError("models are loading");
  if (phase_ > Phase::kServing) return ShuttingDown();
  if (Count(Health::kHealthy) == 0) return absl::UnavailableError("no device is healthy");
  return absl::OkStatus();
}

void Engine::OnReadinessChange(std::function<void(bool)> tell) {
  const absl::MutexLock lock(mutex_);
  tell_ = std::move(tell);
  if (tell_) tell_(Readiness().ok());
}

void Engine::GoUnready() { Refresh(Phase::kDraining); }

void Engine::Refresh(Phase phase) {
  const absl::MutexLock lock(mutex_);
  phase_ = std::max(phase_.load(), phase);
  if (phase_ == Phase::kStarting || phase_ == Phase::kEnding) return;
  if (tell_) tell_(Readiness().ok());
  // While a device is being rebuilt, requests wait for it.
  scheduler_.Refuse(Count(Health::kFailed) == std::ssize(workers_) ? Liveness() : absl::OkStatus());
}

void Engine::GiveUp(const absl::Status& refusal) {
  Refresh(Phase::kEnding);
  scheduler_.Refuse(refusal);
  for (const std::unique_ptr<Worker>& worker : workers_) worker->GiveUp(refusal);
}

absl::StatusOr<Call> Engine::Decode(const v1::ExecuteRequest& request, const Decoding& how,
                                    std::shared_ptr<ServedModel>& served) {
  if (!v1::Priority_IsValid(request.priority())) {
    return Invalid(Reason::kBadInput, "unknown priority ", request.priority());
  }
  if (request.keep_graph() && request.has_graph() && how.needs_elements) {
    const auto check = [this](const auto& decoded) { return limits_.Check(*decoded); };
    ASSIGN_OR_RETURN(auto kept, Keep(request.graph(), *how.payloads, check));
    return Call::From(request, std::move(kept), how, limits_);
  }
  if (!request.has_model()) return Call::From(request, registry_, how, limits_);
  ASSIGN_OR_RETURN(served, models_->Find(request.model()));
  return Call::From(request, served->model, how, limits_);
}

void Engine::Intake::Execute(const v1::ExecuteRequest& request, const Payloads& payloads,
                             const Patience& patience, Answer answer) {
  std::shared_ptr<ServedModel> served;
  std::optional<Call> alike;
  if (last_ != nullptr && last_->priority() == request.priority()) {
    alike = Call::Like(*last_, jobs_.back(), request, {&payloads});
  }
  absl::StatusOr<Call> call =
      alike ? *std::move(alike) : engine_.Decode(request, {&payloads}, served);
  last_ = call.ok() ? &request : nullptr;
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
  // A job that is passing between the two is in neither.
  if (scheduler_.depth() > 0) sweeper_.SweepAt(absl::Now() + absl::Milliseconds(50));
}

absl::Status Engine::Validate(const v1::ExecuteRequest& request, const Payloads& payloads,
                              v1::ValidateResponse* response) {
  std::shared_ptr<ServedModel> served;
  ASSIGN_OR_RETURN(const Call call, Decode(request, {&payloads, /*needs_elements=*/false}, served));
  call.DescribeOutputs(response->mutable_outputs());
  return absl::OkStatus();
}

absl::Status Engine::Explain(const v1::ExecuteRequest& request, const Payloads& payloads,
                             v1::ExplainResponse* response) {
  std::shared_ptr<ServedModel> served;
  ASSIGN_OR_RETURN(const Call call, Decode(request, {&payloads, /*needs_elements=*/false}, served));
  const DeviceInfo& device = workers_[0]->info();
  ASSIGN_OR_RETURN(const Plan plan, call.PlanFor(device.target));
  Describe(device, response->mutable_device());
  for (const Launch& launch : plan.launches) {
    v1::ExplainResponse::Kernel* kernel = response->add_kernels();
    kernel->set_name(launch.kernel);
    kernel->set_detail(launch.detail);
    absl::flat_hash_set<std::string_view> named;
    for (const ValueId node : launch.nodes) {
      const std::string& name = call.graph->values[node].name;  // An ONNX node may be several.
      if (named.insert(name).second) kernel->add_nodes(name);
    }
  }
  response->set_batching(call.signature->rows_independent ? v1::ExplainResponse::MERGED
                                                          : v1::ExplainResponse::STACKED);
  response->set_arena_bytes(plan.arena_bytes);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Graph>> Engine::Keep(v1::Graph message,
                                                          const Payloads& payloads,
                                                          Preparation prepare) {
  for (auto* tensors : {message.mutable_inputs(), message.mutable_constants()}) {
    for (v1::Tensor& tensor : *tensors) payloads.Restore(tensor.mutable_data());
  }
  const std::string id = GraphId(message);
  if (auto known = registry_.Find(id); known.ok()) return known;
  ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> graph, DecodeGraph(message, id));
  RETURN_IF_ERROR(registry_.CheckRoom(*graph));
  RETURN_IF_ERROR(prepare(graph));
  std::shared_ptr<const Graph> kept = registry_.Add(graph);
  // If another call registered it meanwhile, the devices must hold that call's copy.
  if (kept != graph) {
    RETURN_IF_ERROR(prepare(kept));
  }
  return kept;
}

absl::Status Engine::RegisterGraph(v1::Graph graph, const Payloads& payloads,
                                   v1::RegisterGraphResponse* response) {
  const auto warm_up = [this](const auto& decoded) { return WarmUp(decoded, workers_, limits_); };
  ASSIGN_OR_RETURN(const auto kept, Keep(std::move(graph), payloads, warm_up));
  response->set_graph_id(kept->id);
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
