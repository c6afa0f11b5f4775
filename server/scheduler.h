// Queues validated jobs and forms them into batches.

#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/linked_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "worker/job.h"

namespace fuseline {

struct SchedulerOptions {
  // Jobs that are accepted and not yet answered, and the bytes of their inputs and outputs.
  int max_jobs = 8192;
  int64_t max_bytes = int64_t{4} << 30;
  // A batch, counting each job by its transfers or its largest value. One job alone may be larger.
  int max_batch_jobs = 256;
  int64_t max_batch_bytes = int64_t{128} << 20;
};

// Tells the RESOURCE_EXHAUSTED of a full queue, which is worth a retry, from a device's.
bool IsQueueFull(const absl::Status& status);

// There is no delay to tune and no thread. A worker with room takes whatever is waiting, so an idle
// device starts a lone request at once, and batches form from what arrives while devices are busy.
// Jobs that can share a launch share a queue, and the queues take turns.
//
// Thread-safe, and never blocks. Must outlive every job that it accepts.
class Scheduler final : public BatchSource {
 public:
  explicit Scheduler(const SchedulerOptions& options = {},
                     std::function<absl::Time()> now = absl::Now)
      : options_(options), now_(std::move(now)) {}

  // A job that there is no room for is answered at once with RESOURCE_EXHAUSTED.
  void Submit(Job job);

  // A job whose deadline has passed is answered with DEADLINE_EXCEEDED, and never runs.
  std::optional<Batch> Take() override;

  // The jobs that are accepted and not yet answered.
  int depth() const;

 private:
  // The graph, whether its rows are independent, and its inputs, without their rows if so.
  using Key = std::tuple<std::string, bool, std::vector<TensorType>>;

  Batch FillBatch(std::deque<Job>& queue, Batch& expired) const;

  const SchedulerOptions options_;
  const std::function<absl::Time()> now_;
  mutable absl::Mutex mutex_;
  absl::linked_hash_map<Key, std::deque<Job>> queues_ ABSL_GUARDED_BY(mutex_);  // Next turn first.
  int jobs_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace fuseline
