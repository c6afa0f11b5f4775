// A plan that is ready to launch: its kernels are compiled and its resident buffers filled.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/plan.h"
#include "worker/device.h"
#include "worker/program_cache.h"

namespace fuseline {

// A resident's buffer, which the first plan to need it fills.
struct SharedResident;

class LoadedPlan {
 public:
  // Without the launches' sources.
  const Plan& plan() const { return plan_; }
  absl::Duration allowance() const { return allowance_; }  // For one request, as Device gives it.

  // Queues every launch for `stack` requests that lie end to end in `arena`. One thread at a time
  // may call it. Adds each launch's event to `events`, if given. Throws cl::Error.
  void Enqueue(const cl::CommandQueue& queue, const cl::Buffer& arena, int stack,
               std::vector<cl::Event>* events = nullptr);

 private:
  friend class PlanLoader;

  Plan plan_;
  absl::Duration allowance_;
  std::vector<std::shared_ptr<SharedResident>> residents_;
  std::vector<cl::Kernel> kernels_;  // For each launch, with all arguments but the arena set.
};

// Thread-safe. Plans share their resident buffers, which live as long as any plan that uses them.
// Plans that load at the same time fill each only once.
class PlanLoader {
 public:
  explicit PlanLoader(Device& device)
      : device_(device), programs_(device), queue_(device.NewQueue()) {}

  // Blocks while kernels compile and constants upload. `work` is that of the graph's Demand.
  absl::StatusOr<std::shared_ptr<LoadedPlan>> Load(const Graph& graph, Plan plan, double work = 0,
                                                   IfCold if_cold = IfCold::kCompile);

  void StopCompiling() { programs_.StopCompiling(); }

 private:
  class Loading;

  Device& device_;
  ProgramCache programs_;
  cl::CommandQueue queue_;  // For filling residents.
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<SharedResident>> residents_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace fuseline
