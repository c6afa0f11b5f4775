#include "bench/subject.h"

#include <algorithm>
#include <chrono>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"

namespace fuseline::bench {
namespace {

constexpr int kRounds = 9;
constexpr int64_t kRotatedBytes = 200 << 20;  // Four times an H100's last cache.
constexpr int64_t kMostCopies = 16;

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

std::string NodeNames(const Graph& graph, const Launch& launch) {
  std::vector<std::string_view> names;
  for (const ValueId node : launch.nodes) {
    const std::string& name = graph.values[node].name;  // An ONNX node may be several.
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return absl::StrJoin(names, ", ");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Subject>> Subject::Load(const Call& call, Device& device,
                                                       PlanLoader& loader) {
  ASSIGN_OR_RETURN(const Plan plan, call.PlanFor(device.info.target));
  auto subject = std::make_unique<Subject>(device);
  ASSIGN_OR_RETURN(subject->plan_, loader.Load(*call.graph, plan));
  for (const Launch& launch : plan.launches) {
    subject->nodes_.push_back(NodeNames(*call.graph, launch));
  }

  const cl::CommandQueue queue = device.NewQueue();
  const int64_t copies = std::min(CeilDiv(kRotatedBytes, plan.arena_bytes), kMostCopies);
  for (int64_t copy = 0; copy < copies; ++copy) {
    const cl::Buffer& arena = subject->arenas_.emplace_back(device, plan.arena_bytes).handle();
    for (size_t i = 0; i < plan.inputs.size(); ++i) {
      queue.enqueueWriteBuffer(arena, CL_TRUE, plan.inputs[i].offset, plan.inputs[i].bytes,
                               std::string(call.inputs[i]).data());
    }
  }
  return subject;
}

v1::ExecuteResponse Subject::RunOnce(const Call& call) {
  const cl::CommandQueue queue = device_.NewQueue();
  const cl::Buffer& arena = NextArena();
  plan_->Enqueue(queue, arena, 1);
  v1::ExecuteResponse response;
  call.DescribeOutputs(response.mutable_outputs());
  for (int i = 0; i < response.outputs_size(); ++i) {
    const Region& output = plan().outputs[i];
    std::string& data = *response.mutable_outputs(i)->mutable_data();
    data.resize(output.bytes);
    queue.enqueueReadBuffer(arena, CL_TRUE, output.offset, output.bytes, data.data());
  }
  return response;
}

double Subject::SecondsPerRun() {
  const double round_seconds = device_.info.is_gpu ? 0.01 : 0.05;
  const cl::CommandQueue queue = device_.NewQueue();
  const auto chain = [&](int64_t runs) {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t run = 0; run < runs; ++run) plan_->Enqueue(queue, NextArena(), 1);
    queue.finish();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return elapsed.count() / static_cast<double>(runs);
  };
  chain(std::ssize(arenas_));
  const auto runs = static_cast<int64_t>(round_seconds / chain(3)) + 1;
  std::vector<double> rounds(kRounds);
  std::ranges::generate(rounds, [&] { return chain(runs); });
  return Median(std::move(rounds));
}

std::vector<double> Subject::SecondsPerLaunch() {
  const cl::CommandQueue queue(device_.context, device_.handle, CL_QUEUE_PROFILING_ENABLE);
  const size_t launches = plan().launches.size();
  std::vector<std::vector<double>> rounds(launches);
  for (int round = 0; round < kRounds; ++round) {
    std::vector<cl::Event> events;
    plan_->Enqueue(queue, NextArena(), 1, &events);
    queue.finish();
    for (size_t i = 0; i < launches; ++i) {
      const cl_ulong nanoseconds = events[i].getProfilingInfo<CL_PROFILING_COMMAND_END>() -
                                   events[i].getProfilingInfo<CL_PROFILING_COMMAND_START>();
      rounds[i].push_back(static_cast<double>(nanoseconds) * 1e-9);
    }
  }
  std::vector<double> seconds(launches);
  std::ranges::transform(rounds, seconds.begin(), Median);
  return seconds;
}

}  // namespace fuseline::bench
