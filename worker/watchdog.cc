#include "worker/watchdog.h"

#include "absl/time/clock.h"

namespace fuseline {

Watchdog::Errand::Errand(Watchdog& watchdog, absl::Duration allowance) : watchdog_(watchdog) {
  const absl::MutexLock lock(watchdog_.mutex_);
  entry_ = watchdog_.entries_.insert(watchdog_.entries_.end(), {absl::Now(), allowance});
}

Watchdog::Errand::~Errand() {
  const absl::MutexLock lock(watchdog_.mutex_);
  watchdog_.entries_.erase(entry_);
}

bool Watchdog::Tick() {
  const absl::MutexLock lock(mutex_);
  absl::Time due = absl::Now();
  for (const Entry& entry : entries_) due -= entry.allowance;
  bool hung = false;
  for (Entry& entry : entries_) {
    entry.late_ticks = entry.began < due ? entry.late_ticks + 1 : 0;
    hung |= entry.late_ticks > kTicksOfPatience;
  }
  return hung;
}

}  // namespace fuseline
