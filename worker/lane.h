// A lane carries one batch at a time through a device: upload, kernels, download.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "worker/device.h"
#include "worker/job.h"
#include "worker/loaded_plan.h"
#include "worker/plan_cache.h"
#include "worker/staging.h"

namespace fuseline {

// The plan that runs a batch: that of one job for a stack, or that of all their rows together.
PlanKey PlanKeyOf(const Batch& batch);

void FailBatch(Batch batch, const absl::Status& status);

// On a GPU each lane has its own queue and arena, so that one lane's transfers overlap another's
// kernels. On a CPU a block of staging is the arena, and nothing is transferred. Not thread-safe.
class Lane {
 public:
  struct Finished {
    Batch batch;
    std::vector<Outcome> outcomes;  // For each job.
  };

  Lane(Device& device, Staging& staging)
      : device_(device), staging_(staging), queue_(device.NewQueue()) {}

  bool busy() const { return !batch_.empty(); }

  // Does not wait for the device. On failure the jobs are answered, and the lane stays free.
  void Start(Batch batch, std::shared_ptr<LoadedPlan> plan);

  // Whether Finish would return at once. Only on a GPU.
  bool IsDone() const;

  // Waits for the batch. If that failed, it answers the jobs and returns none.
  Finished Finish();

 private:
  // Where a tensor lies in the block: for the first request of a stack, and how far on for the
  // next.
  struct Place {
    char* first;
    int64_t pitch;
  };

  bool merged() const { return batch_[0].signature->rows_independent; }
  int stack() const { return merged() ? 1 : static_cast<int>(batch_.size()); }

  void CopyInput(size_t input, Place to) const;
  void RunInPlace();
  void RunWithTransfers();
  std::vector<bool> FindStagedInputs() const;
  char* Upload(const std::vector<bool>& staged, char* free);
  void Download(char* free);
  void Fail(const absl::Status& status);

  Device& device_;
  Staging& staging_;
  cl::CommandQueue queue_;
  std::unique_ptr<DeviceBuffer> arena_;  // It only grows.

  Batch batch_;
  std::shared_ptr<LoadedPlan> plan_;
  Staging::Loan block_;
  std::vector<Place> outputs_;
  cl::Event done_;
  absl::Time started_;
};

}  // namespace fuseline
