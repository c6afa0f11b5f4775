#include "tests/support/rig.h"

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/mutex.h"
#include "server/call.h"
#include "server/scheduler.h"
#include "worker/loaded_plan.h"
#include "worker/worker.h"

namespace fuseline::test {
namespace {

// NaN as F32 and as F16.
constexpr char kPoison = '\xFF';

v1::ExecuteResponse Respond(const Call& call, const Outcome& outcome) {
  v1::ExecuteResponse response;
  CHECK(response.ParseFromString(call.Reply(outcome, {})));
  return response;
}

class DeviceRig final : public Rig, BatchSource {
 public:
  explicit DeviceRig(const DeviceOptions& options)
      : device_(std::move(OpenDevices(options).value()[0])),
        loader_(*device_),
        workers_(StartWorkers(options, *this).value()) {}

  absl::StatusOr<v1::ExecuteResponse> RunGuarded(const v1::ExecuteRequest& request) override {
    v1::ExecuteRequest kept = request;
    ASSIGN_OR_RETURN(const Call call, Decode(kept));
    ASSIGN_OR_RETURN(const ValueTypes types, InferTypes(*call.graph, call.signature->inputs));
    ASSIGN_OR_RETURN(const Results results, RunBetweenGuards(*call.graph, types, call.inputs));
    return Respond(call, {.outputs = results.outputs,
                          .batch_size = 1,
                          .kernels = static_cast<int>(results.kernels.size())});
  }

  absl::StatusOr<Run> RunGuarded(const Graph& graph, absl::Span<const Tensor> inputs) override {
    std::vector<TensorType> declared;
    Elements data;
    for (const Tensor& input : inputs) {
      declared.push_back(input.type);
      data.emplace_back(input.data);
    }
    ASSIGN_OR_RETURN(const ValueTypes types, InferTypes(graph, declared));
    ASSIGN_OR_RETURN(const Results results, RunBetweenGuards(graph, types, data));
    return Run{{types[graph.outputs[0]], std::string(results.outputs[0])}, results.kernels};
  }

  std::vector<absl::StatusOr<v1::ExecuteResponse>> RunTogether(
      absl::Span<const v1::ExecuteRequest> requests) override {
    std::vector<absl::StatusOr<v1::ExecuteResponse>> responses(requests.size());
    std::vector<v1::ExecuteRequest> kept(requests.begin(), requests.end());
    std::deque<Call> calls;
    absl::BlockingCounter pending(static_cast<int>(requests.size()));
    {
      const absl::MutexLock lock(gate_);
      for (size_t i = 0; i < kept.size(); ++i) {
        absl::StatusOr<Call> decoded = Decode(kept[i]);
        if (!decoded.ok()) {
          responses[i] = decoded.status();
          pending.DecrementCount();
          continue;
        }
        Call& call = calls.emplace_back(*std::move(decoded));
        Job job = call.TakeJob();
        job.done = [&, i](const absl::StatusOr<Outcome>& outcome) {
          if (outcome.ok()) {
            responses[i] = Respond(call, *outcome);
          } else {
            responses[i] = outcome.status();
          }
          pending.DecrementCount();
        };
        scheduler_.Submit({&job, 1}, [&](Job& large) { workers_[0]->Stage(large); });
      }
    }
    pending.Wait();
    return responses;
  }

 private:
  struct Results {
    Elements outputs;
    std::vector<std::string> kernels;
  };

  absl::StatusOr<Results> RunBetweenGuards(const Graph& graph, const ValueTypes& types,
                                           const Elements& inputs) {
    ASSIGN_OR_RETURN(const Plan plan,
                     MakePlan(graph, types, device_->info.target, {.guard_bytes = 512}));
    ASSIGN_OR_RETURN(const std::shared_ptr<LoadedPlan> loaded, loader_.Load(graph, plan));
    std::string arena(plan.arena_bytes, kPoison);
    for (size_t i = 0; i < plan.inputs.size(); ++i) {
      std::ranges::copy(std::string(inputs[i]), arena.begin() + plan.inputs[i].offset);
    }
    RETURN_IF_ERROR(Guarded([&] {
      const cl::CommandQueue queue = device_->NewQueue();
      const DeviceBuffer buffer(*device_, plan.arena_bytes);
      queue.enqueueWriteBuffer(buffer.handle(), CL_TRUE, 0, arena.size(), arena.data());
      loaded->Enqueue(queue, buffer.handle(), 1);
      queue.enqueueReadBuffer(buffer.handle(), CL_TRUE, 0, arena.size(), arena.data());
      return absl::OkStatus();
    }));

    Results results;
    for (const Region& output : plan.outputs)
      results.outputs.emplace_back(arena.substr(output.offset, output.bytes));
    for (const Launch& launch : plan.launches) results.kernels.push_back(launch.kernel);
    for (const Region& tensor : plan.tensors)
      std::fill_n(&arena[tensor.offset], tensor.bytes, kPoison);
    if (const size_t stray = arena.find_first_not_of(kPoison); stray != std::string::npos) {
      return absl::DataLossError(absl::StrCat("a kernel wrote outside its tensors, at ", stray));
    }
    return results;
  }

  std::optional<Batch> Take(Consumer& consumer) override {
    const absl::MutexLock lock(gate_);
    return scheduler_.Take(consumer);
  }

  void Return(Consumer& consumer, std::vector<Job> jobs) override {
    scheduler_.Return(consumer, std::move(jobs));
  }

  void Record(const Consumer& /*consumer*/, const Batch& /*batch*/,
              absl::Duration /*time*/) override {}

  absl::StatusOr<Call> Decode(v1::ExecuteRequest& request) {
    if (request.has_graph()) {
      ASSIGN_OR_RETURN(auto graph, DecodeGraph(request.graph(), GraphId(request.graph())));
      request.set_graph_id(registry_.Add(std::move(graph))->id);
    }
    return Call::From(request, registry_);
  }

  Registry registry_;
  Scheduler scheduler_{{.max_batch_time = absl::InfiniteDuration()}};
  absl::Mutex gate_;
  std::unique_ptr<Device> device_;
  PlanLoader loader_;
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace

Rig& SharedRig(ForcedLoop loop) {
  static absl::Mutex mutex;
  static auto& rigs = *new std::map<ForcedLoop, DeviceRig>;
  const absl::MutexLock lock(mutex);
  return rigs.try_emplace(loop, DeviceOptions{.main_loop = loop}).first->second;
}

std::vector<ForcedLoop> LoopsToTest() {
  static const MainLoop best = OpenDevices({}).value()[0]->info.target.loop;
  std::vector<ForcedLoop> loops = {std::nullopt, MainLoop::kPortable};
  if (best > MainLoop::kAmpere) loops.emplace_back(MainLoop::kAmpere);
  return loops;
}

}  // namespace fuseline::test
