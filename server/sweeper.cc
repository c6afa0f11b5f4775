#include "server/sweeper.h"

#include <utility>

#include "absl/time/clock.h"

namespace fuseline {

Sweeper::Sweeper(std::function<void(Abandoned&)> sweep)
    : sweep_(std::move(sweep)), thread_([this] { Run(); }) {}

Sweeper::~Sweeper() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  changed_.Signal();
}

void Sweeper::SweepAt(absl::Time time) {
  const int64_t due = absl::ToUnixMicros(time);
  if (due >= due_microseconds_) return;
  const absl::MutexLock lock(mutex_);
  if (due < due_microseconds_) due_microseconds_ = due;
  changed_.Signal();
}

bool Sweeper::AwaitDue() {
  const absl::MutexLock lock(mutex_);
  while (!stopping_ && absl::ToUnixMicros(absl::Now()) < due_microseconds_) {
    changed_.WaitWithDeadline(&mutex_, absl::FromUnixMicros(due_microseconds_));
  }
  due_microseconds_ = INT64_MAX;
  return !stopping_;
}

void Sweeper::Run() {
  while (AwaitDue()) {
    {
      Abandoned abandoned(absl::Now());
      sweep_(abandoned);
      SweepAt(abandoned.next_deadline());
    }
    absl::SleepFor(absl::Milliseconds(2));  // A sweep holds the queues' locks.
  }
}

}  // namespace fuseline
