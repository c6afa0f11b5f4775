// Queues validated jobs and forms them into batches.

#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/linked_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/types/span.h"
#include "graph/lru_cache.h"
#include "server/pace.h"
#include "worker/job.h"

namespace fuseline {

struct SchedulerOptions {
  // Jobs that are accepted and not yet answered, and the bytes of their inputs and outputs.
  int max_jobs = 8192;
  int64_t max_bytes = int64_t{4} << 30;
  // A batch, counting each job by its transfers or its largest value. One job alone may be larger.
  int max_batch_jobs = 256;
  int64_t max_batch_bytes = int64_t{128} << 20;
  absl::Duration max_batch_time = absl::Milliseconds(5);  // As Pace applies it.
};

// There is no delay to tune and no thread. A device with room takes whatever is waiting, so an idle
// one starts a lone request at once, and batches form from what arrives while devices are busy.
//
// The jobs of one owner and priority are a flow. The next batch comes from the flow of the highest
// priority that has had the least of the devices' time. Within a flow, jobs that can share a launch
// share a queue, and the queues take turns.
//
// Thread-safe, and never blocks. Must outlive every job that it accepts.
class Scheduler final : public BatchSource {
 public:
  explicit Scheduler(const SchedulerOptions& options = {},
                     std::function<absl::Time()> now = absl::Now)
      : options_(options), now_(std::move(now)) {}

  // Takes the jobs, and calls `prepare` on each large one once there is room for it, before any
  // device can take it. One that there is no room for is answered at once as Overloaded.
  void Submit(absl::Span<Job> jobs, absl::FunctionRef<void(Job&)> prepare = [](Job&) {});

  // The verdict that Submit would give, for a job whose inputs are costly even to look at.
  absl::Status CheckRoom(size_t owner, Priority priority, absl::Time deadline, int64_t bytes);

  // Counts bytes that calls hold outside any job, such as answers not yet sent. They leave less
  // room until they are given back, with a minus sign.
  void Hold(int64_t bytes) { held_bytes_ += bytes; }

  // An abandoned job is answered, and never runs.
  std::optional<Batch> Take(Consumer& consumer) override;
  void Return(Consumer& consumer, std::vector<Job> jobs) override;
  void Record(const Consumer& consumer, const Batch& batch, absl::Duration time) override;

  // Answers with this every job that waits or comes, until it is called with OK.
  void Refuse(const absl::Status& refusal);

  // Offers it every waiting job.
  void Sweep(Abandoned& abandoned);

  // The jobs that are accepted and not yet answered.
  int depth() const { return total_.jobs; }

 private:
  // The graph, whether its rows are independent, and its inputs, without their rows if so.
  using Key = std::tuple<std::string, bool, std::vector<TensorType>>;
  using Paces = absl::flat_hash_map<const Consumer*, Pace>;

  struct Load {
    std::atomic<int> jobs = 0;
    std::atomic<int64_t> bytes = 0;
  };

  struct Flow {
    Priority priority;
    Load load;  // While it has any, the flow stays.
    absl::Duration served;
    absl::Duration per_job;   // In its last batch, over the devices that ran any.
    bool overloaded = false;  // Whether it has lost a job to a backlog.
    absl::linked_hash_map<Key, std::deque<Job>> queues;  // Next turn first.
  };

  static Key KeyOf(const Job& job);
  Flow& FlowOf(const Job& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckRoom(const Flow& flow, absl::Time deadline, int64_t bytes) const;
  Pace PaceOf(const Key& key, const Consumer* consumer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Suits(const Key& key, const Consumer& consumer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The queue whose turn it is comes first in it.
  Flow* NextFlow(const Consumer& consumer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Batch TakeFrom(Flow& flow, const Consumer& consumer, Abandoned& abandoned)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void BeginTrial(const Key& key, const Consumer& consumer, Job& job)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::deque<Job>& QueueIn(Flow& flow, Key key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Count(Job& job, Flow& flow);
  void WakeIdle() ABSL_UNLOCK_FUNCTION(mutex_);

  const SchedulerOptions options_;
  const std::function<absl::Time()> now_;
  Load total_;
  std::atomic<int64_t> held_bytes_ = 0;
  absl::Mutex mutex_;
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
  absl::linked_hash_map<std::pair<size_t, Priority>, Flow> flows_ ABSL_GUARDED_BY(mutex_);
  // For each priority, what a flow that starts now counts as having had.
  absl::flat_hash_map<Priority, absl::Duration> served_ ABSL_GUARDED_BY(mutex_);
  LruCache<Key, Paces> paces_ ABSL_GUARDED_BY(mutex_){4096};
  // The first jobs of their kind on a device, which may be waiting there for a compiler.
  absl::flat_hash_set<std::pair<Key, const Consumer*>> trials_ ABSL_GUARDED_BY(mutex_);
  // The consumers that last got nothing, and whether they have been woken since.
  absl::flat_hash_map<Consumer*, bool> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fuseline
