// A lane carries one batch at a time through a device: upload, kernels, download.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "worker/device.h"
#include "worker/job.h"
#include "worker/loaded_plan.h"
#include "worker/plan_cache.h"

namespace fuseline {

// The plan that runs a batch: that of one job for a stack, or that of all their rows together.
PlanKey PlanKeyOf(const Batch& batch);

void FailBatch(Batch batch, const absl::Status& status);

// Each lane has its own queue, arena and pinned staging, so that one lane's transfers overlap
// another's kernels. Both buffers only grow, so a steady load allocates nothing. Not thread-safe.
class Lane {
 public:
  explicit Lane(Device& device) : device_(device), queue_(device.NewQueue()) {}

  bool busy() const { return !batch_.empty(); }

  // Does not wait for the device. On failure the jobs are answered, and the lane stays free.
  void Start(Batch batch, std::shared_ptr<LoadedPlan> plan);

  // Whether Finish would return at once.
  bool IsDone() const;

  // Waits for the batch and answers its jobs.
  void Finish();

 private:
  // Host memory that the device's copy engines reach directly, at ten times the usual speed.
  class Staging {
   public:
    Staging(const Device& device, const cl::CommandQueue& queue, int64_t bytes);
    Staging(const Staging&) = delete;
    Staging& operator=(const Staging&) = delete;
    ~Staging() { clEnqueueUnmapMemObject(queue_(), buffer_(), data_, 0, nullptr, nullptr); }

    char* data() const { return static_cast<char*>(data_); }
    int64_t bytes() const { return bytes_; }

   private:
    cl::CommandQueue queue_;
    int64_t bytes_;
    cl::Buffer buffer_;
    void* data_;
  };

  int Stack() const;
  int64_t InputBytes() const;
  void Reserve();
  void Upload();
  void Download();

  Device& device_;
  cl::CommandQueue queue_;
  std::unique_ptr<DeviceBuffer> arena_;
  // First each request's inputs, as they lie in the arena; then each output, for all jobs in turn.
  std::unique_ptr<Staging> staging_;

  Batch batch_;
  std::shared_ptr<LoadedPlan> plan_;
  cl::Event done_;
  absl::Time started_;
};

}  // namespace fuseline
