// A lane carries one batch at a time through a device: upload, kernels, download.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "worker/device.h"
#include "worker/job.h"
#include "worker/loaded_plan.h"
#include "worker/plan_cache.h"
#include "worker/staging.h"

namespace fuseline {

// The plan that runs a batch: that of one job for a stack, or that of all their rows together.
PlanKey PlanKeyOf(const Batch& batch);

// On a GPU each lane has its own queue and arena, so that one lane's transfers overlap another's
// kernels. On a CPU a block of staging is the arena, and nothing is transferred.
//
// One thread calls Start, then Finish if that succeeded, and then Release.
class Lane {
 public:
  Lane(Device& device, Staging& staging)
      : device_(device), staging_(staging), queue_(device.NewQueue()) {}
  ~Lane() { clFinish(queue_()); }

  bool busy() const { return !batch_.empty(); }

  // Does not wait for the device.
  absl::Status Start(Batch batch, std::shared_ptr<LoadedPlan> plan);

  // Whether Finish would return at once. Only on a GPU.
  bool IsDone() const;

  // Waits for the batch, and gives an outcome for each job.
  absl::StatusOr<std::vector<Outcome>> Finish();

  // Frees the lane. The batch is empty if it has been reclaimed.
  Batch Release();

  // Any thread may call these two. Reclaim takes the jobs from a device that may never finish them.
  Batch Reclaim();
  void Trim();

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
  absl::Status Attempt(absl::FunctionRef<void()> calls);

  Device& device_;
  Staging& staging_;
  cl::CommandQueue queue_;

  // Held to change the batch. The lane's own thread has the arena while it is busy.
  absl::Mutex mutex_;
  Batch batch_;
  std::unique_ptr<DeviceBuffer> arena_;

  std::optional<Watchdog::Errand> errand_;
  std::shared_ptr<LoadedPlan> plan_;
  Staging::Loan block_;
  std::vector<Place> outputs_;
  std::vector<cl::Event> launches_;  // On a CPU.
  cl::Event done_;                   // On a GPU.
  absl::Time started_;
};

}  // namespace fuseline
