// Threads for slow work that must stay off the devices' and gRPC's threads.

#pragma once

#include <deque>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"

namespace fuseline {

// How many threads or processes one piece of slow work may take, while the server goes on serving.
int BackgroundThreads();

// Runs tasks in the order given. The destructor finishes those that are left.
class TaskPool {
 public:
  explicit TaskPool(int threads);
  ~TaskPool();

  void Schedule(absl::AnyInvocable<void()> task);

 private:
  void Serve();
  bool HasNews() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return closing_ || !tasks_.empty(); }

  absl::Mutex mutex_;
  std::deque<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace fuseline
