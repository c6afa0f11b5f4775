// One thread for each device, which takes batches and runs them.

#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/graph.h"
#include "worker/device_info.h"
#include "worker/job.h"

namespace fuseline {

// Thread-safe. The jobs of a device that is lost or hangs go back to the source, and the device is
// rebuilt if its driver allows. The destructor answers every job that the worker took, and so never
// returns while the device hangs.
class Worker : public Consumer {
 public:
  virtual const DeviceInfo& info() const = 0;
  virtual const DeviceCounters& counters() const = 0;
  virtual Health health() const = 0;

  // Has `fill` write this many bytes, on the caller's thread, into memory that the device fetches
  // an input from with no further copy, if there is any.
  virtual absl::StatusOr<absl::Cord> Stage(int64_t bytes,
                                           absl::FunctionRef<absl::Status(char*)> fill) = 0;
  // Moves a job's large inputs there, where that spares the worker's own thread the copy.
  virtual void Stage(Job& job) = 0;

  // Offers it every job that waits for a plan.
  virtual void Sweep(Abandoned& abandoned) = 0;

  // Loads the plan for these inputs ahead of any request. Blocks the caller, but not the device.
  virtual absl::Status Prepare(const std::shared_ptr<const Graph>& graph,
                               const std::vector<TensorType>& inputs) = 0;

  // Frees the plans and constants of graphs that no longer exist, without waiting for a new plan.
  virtual void FreeDeadGraphs() = 0;

  // Treats the device as one that hangs.
  virtual void GiveUp(const absl::Status& reason) = 0;
};

// `source` must outlive the workers. `changed` is called, on any thread, when one's health has.
// Sets environment variables for the drivers, so call it before starting other threads.
absl::StatusOr<std::vector<std::unique_ptr<Worker>>> StartWorkers(
    const DeviceOptions& options, BatchSource& source,
    const std::function<void()>& changed = [] {});

}  // namespace fuseline
