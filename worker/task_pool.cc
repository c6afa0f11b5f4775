#include "worker/task_pool.h"

#include <algorithm>
#include <utility>

namespace fuseline {

// Half the cores stay free for calls. Past eight compilers, NVIDIA's driver spends what they save
// on making their contexts, one at a time.
int BackgroundThreads() {
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / 2, 2, 8);
}

TaskPool::TaskPool(int threads) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Serve(); });
}

TaskPool::~TaskPool() {
  const absl::MutexLock lock(mutex_);
  closing_ = true;
}

void TaskPool::Schedule(absl::AnyInvocable<void()> task) {
  const absl::MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
}

void TaskPool::Serve() {
  while (true) {
    absl::AnyInvocable<void()> task;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(this, &TaskPool::HasNews));
      if (tasks_.empty()) return;
      task = std::move(tasks_.front());
      tasks_.pop_front();
    }
    task();
  }
}

}  // namespace fuseline
