// Ends the waits of abandoned jobs when they are abandoned, and not only when their turn comes.

#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "worker/job.h"

namespace fuseline {

// A thread that sleeps until a job may be due. Thread-safe.
class Sweeper {
 public:
  // `sweep` offers every waiting job.
  explicit Sweeper(std::function<void(Abandoned&)> sweep);
  ~Sweeper();

  // For a job that is waiting already, and may be abandoned by then.
  void SweepAt(absl::Time time);

 private:
  void Run();
  bool AwaitDue();

  const std::function<void(Abandoned&)> sweep_;
  std::atomic<int64_t> due_microseconds_ = INT64_MAX;  // Changed only with the lock.
  absl::Mutex mutex_;
  absl::CondVar changed_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace fuseline
