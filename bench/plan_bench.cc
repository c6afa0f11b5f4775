// fuseline-bench: times the product's own plans on the default device. compare.py drives it.
//
// Each line of input is an ExecuteRequest in JSON that carries a graph, whose inputs and constants
// are types without elements. Each line of output is the JSON result of one. A graph gets random
// elements and is held to the reference before it is timed.

#include <algorithm>
#include <chrono>
#include <deque>
#include <future>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/json_util.h"
#include "server/call.h"
#include "tests/support/tensors.h"
#include "tests/support/verify.h"
#include "worker/loaded_plan.h"

namespace fuseline {
namespace {

struct Timing {
  double round_seconds = 0.01;
  int rounds = 9;
  int64_t rotate_bytes = 200 << 20;  // Copies of the arena, used in turn, outgrow the caches.
  int most_copies = 16;
};

struct Subject {
  std::shared_ptr<LoadedPlan> plan;
  std::deque<DeviceBuffer> arenas;
};

absl::StatusOr<v1::ExecuteRequest> ParseAndFill(const std::string& json) {
  v1::ExecuteRequest request;
  RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(json, &request));
  test::RandomTensors random;
  const auto fill = [&](v1::Tensor& tensor) {
    const TensorType type = test::TypeOf(tensor);
    tensor.set_data(std::move(*random(type.element, type.shape).mutable_data()));
  };
  *request.mutable_inputs() = request.graph().inputs();
  std::ranges::for_each(*request.mutable_inputs(), fill);
  std::ranges::for_each(*request.mutable_graph()->mutable_constants(), fill);
  return request;
}

// Loads the graph as a registered one, runs it once and checks the answer.
absl::StatusOr<std::unique_ptr<Subject>> Prepare(const std::string& json, const Timing& timing,
                                                 Device& device, PlanLoader& loader) {
  constexpr int64_t kSamplesOfAProduct = 4096;
  ASSIGN_OR_RETURN(const v1::ExecuteRequest request, ParseAndFill(json));
  Registry registry;
  ASSIGN_OR_RETURN(auto graph, DecodeGraph(request.graph(), GraphId(request.graph())));
  v1::ExecuteRequest by_id;
  by_id.set_graph_id(registry.Add(std::move(graph))->id);
  *by_id.mutable_inputs() = request.inputs();
  ASSIGN_OR_RETURN(const Call call, Call::From(by_id, registry, /*needs_elements=*/true));
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(*call.graph, call.types, device.info.target));
  auto subject = std::make_unique<Subject>();
  ASSIGN_OR_RETURN(subject->plan, loader.Load(*call.graph, plan));

  const cl::CommandQueue queue = device.NewQueue();
  const auto copies =
      std::min<int64_t>(CeilDiv(timing.rotate_bytes, plan.arena_bytes), timing.most_copies);
  for (int copy = 0; copy < copies; ++copy) {
    const cl::Buffer& arena = subject->arenas.emplace_back(device, plan.arena_bytes).handle();
    for (size_t i = 0; i < plan.inputs.size(); ++i) {
      queue.enqueueWriteBuffer(arena, CL_TRUE, plan.inputs[i].offset, plan.inputs[i].bytes,
                               call.inputs[i].data().data());
    }
  }
  subject->plan->Enqueue(queue, subject->arenas[0].handle(), 1);
  v1::ExecuteResponse response;
  call.DescribeOutputs(response.mutable_outputs());
  for (int i = 0; const Region& output : plan.outputs) {
    std::string& data = *response.mutable_outputs(i++)->mutable_data();
    data.resize(output.bytes);
    queue.enqueueReadBuffer(subject->arenas[0].handle(), CL_TRUE, output.offset, output.bytes,
                            data.data());
  }
  RETURN_IF_ERROR(test::Verify(request, response, kSamplesOfAProduct));
  return subject;
}

// The median over rounds of a chain of runs, by the host's clock, so launch costs count.
double SecondsPerRun(Subject& subject, const Timing& timing, const cl::CommandQueue& queue) {
  size_t turn = 0;
  const auto chain = [&](int64_t runs) {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t run = 0; run < runs; ++run) {
      subject.plan->Enqueue(queue, subject.arenas[turn++ % subject.arenas.size()].handle(), 1);
    }
    queue.finish();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return elapsed.count() / static_cast<double>(runs);
  };
  chain(std::ssize(subject.arenas));
  const auto runs = static_cast<int64_t>(timing.round_seconds / chain(3)) + 1;
  std::vector<double> rounds(timing.rounds);
  std::ranges::generate(rounds, [&] { return chain(runs); });
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2];
}

absl::Status Run(const DeviceOptions& options) {
  ASSIGN_OR_RETURN(const auto devices, OpenDevices(options));
  Device& device = *devices[0];
  PlanLoader loader(device, options.kernel_cache);
  const Timing timing = {.round_seconds = device.info.is_gpu ? 0.01 : 0.05};

  // Checks take far longer than runs, so they go side by side, and all end before any timing.
  std::vector<std::future<absl::StatusOr<std::unique_ptr<Subject>>>> prepared;
  for (std::string line; std::getline(std::cin, line);) {
    prepared.push_back(std::async(std::launch::async, [&, line] {
      return Guarded([&] { return Prepare(line, timing, device, loader); });
    }));
  }
  for (const auto& future : prepared) future.wait();

  for (auto& future : prepared) {
    google::protobuf::Struct result;
    auto& fields = *result.mutable_fields();
    fields["device"].set_string_value(device.info.name);
    fields["gpu"].set_bool_value(device.info.is_gpu);
    const absl::Status status = Guarded([&]() -> absl::Status {
      ASSIGN_OR_RETURN(const std::unique_ptr<Subject> subject, future.get());
      fields["seconds"].set_number_value(SecondsPerRun(*subject, timing, device.NewQueue()));
      fields["copies"].set_number_value(static_cast<double>(subject->arenas.size()));
      fields["kernels"].set_string_value(absl::StrJoin(
          subject->plan->plan().launches, " + ", [](std::string* out, const Launch& launch) {
            absl::StrAppend(out, launch.kernel, " (", launch.detail, ")");
          }));
      return absl::OkStatus();
    });
    if (!status.ok()) fields["error"].set_string_value(status.message());
    std::string json;
    RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(result, &json));
    std::cout << json << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace fuseline

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): CLI11_PARSE catches.
  fuseline::DeviceOptions options;
  CLI::App app("Times plans on the default device. bench/compare.py drives it.");
  app.add_flag_callback(
      "--portable", [&] { options.main_loop = fuseline::MainLoop::kPortable; },
      "Force the portable main loop");
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = fuseline::Run(options);
  if (!status.ok()) std::cerr << "fuseline-bench: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
