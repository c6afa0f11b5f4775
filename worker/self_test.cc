#include "worker/self_test.h"

#include <memory>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "kernels/probe.h"
#include "worker/lane.h"
#include "worker/plan_cache.h"

namespace fuseline {
namespace {

absl::Status RunProbe(Device& device) {
  const Probe probe = MakeMatrixProbe();
  PlanCache plans(device);
  ASSIGN_OR_RETURN(std::shared_ptr<LoadedPlan> plan, plans.Load(probe.graph, {}));
  Batch batch(1);
  batch[0].graph = probe.graph;
  ASSIGN_OR_RETURN(batch[0].signature, InferSignature(*probe.graph, {}));
  const auto staging = std::make_shared<Staging>(device);
  Lane lane(device, *staging);
  RETURN_IF_ERROR(lane.Start(std::move(batch), std::move(plan)));
  ASSIGN_OR_RETURN(const std::vector<Outcome> outcomes, lane.Finish());
  if (outcomes[0].outputs[0] == probe.expected.data) return absl::OkStatus();
  return absl::InternalError("its product was wrong");
}

}  // namespace

absl::Status Pulse::Check() {
  const Watchdog::Errand errand(device_.watchdog, Watchdog::kCompileAllowance);
  const absl::MutexLock lock(mutex_);
  const absl::Status status = Guarded([this]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    const cl::CommandQueue queue = device_.NewQueue();
    cl_int beats = 0;
    const cl::Buffer buffer(device_.context, CL_MEM_READ_WRITE, sizeof beats);
    queue.enqueueWriteBuffer(buffer, CL_TRUE, 0, sizeof beats, &beats);
    if (kernel_() == nullptr) {
      const cl::Program program(device_.context, "kernel void beat(global int* n) { ++*n; }");
      if (clBuildProgram(program(), 0, nullptr, "", nullptr, nullptr) != CL_SUCCESS) {
        return absl::OkStatus();
      }
      kernel_ = cl::Kernel(program, "beat");
    }
    kernel_.setArg(0, buffer);
    queue.enqueueNDRangeKernel(kernel_, cl::NullRange, 1, 1);
    queue.enqueueReadBuffer(buffer, CL_TRUE, 0, sizeof beats, &beats);
    return beats == 1 ? absl::OkStatus() : absl::InternalError("a kernel did not run");
  });
  return IsOutOfMemory(status) ? absl::OkStatus() : status;
}

absl::Status SettleMainLoop(Device& device) {
  for (Target& target = device.info.target; target.has_tensor_cores();) {
    absl::Status probe = RunProbe(device);
    if (probe.ok() || device.options.main_loop) return probe;
    LOG(WARNING) << device.info.name << " will not run the " << NameOf(target.loop)
                 << " loop, which failed its check: " << probe.message();
    target.loop = target.loop == MainLoop::kHopper ? MainLoop::kAmpere : MainLoop::kPortable;
    device.context = cl::Context(device.handle);  // A fault may have spoiled the old one.
  }
  return absl::OkStatus();
}

}  // namespace fuseline
