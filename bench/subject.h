// A call's plan on a device, with its inputs in place, and the ways to time it.

#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/call.h"
#include "worker/loaded_plan.h"

namespace fuseline::bench {

// All methods throw cl::Error.
class Subject {
 public:
  static absl::StatusOr<std::unique_ptr<Subject>> Load(const Call& call, Device& device,
                                                       PlanLoader& loader);

  explicit Subject(Device& device) : device_(device) {}

  const Plan& plan() const { return plan_->plan(); }
  const std::string& nodes(size_t launch) const { return nodes_[launch]; }

  // Runs take these in turn, so that the data outgrows the caches.
  size_t copies() const { return arenas_.size(); }

  v1::ExecuteResponse RunOnce(const Call& call);

  // The median over rounds of a chain of runs, by the host's clock, so launch costs count.
  double SecondsPerRun();

  // The median for each launch, by the device's clock.
  std::vector<double> SecondsPerLaunch();

 private:
  const cl::Buffer& NextArena() { return arenas_[turn_++ % arenas_.size()].handle(); }

  Device& device_;
  std::shared_ptr<LoadedPlan> plan_;
  std::vector<std::string> nodes_;  // For each launch, the names of those that it computes.
  std::deque<DeviceBuffer> arenas_;
  size_t turn_ = 0;
};

}  // namespace fuseline::bench
