// Tells a device that hangs from one that has much to do.

#pragma once

#include <list>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace fuseline {

// Work on a device is late once it is older than the allowances of all work there together, since
// any of that may be ahead of it. Thread-safe.
class Watchdog {
  struct Entry {
    absl::Time began;
    absl::Duration allowance;
    int late_ticks = 0;
  };

 public:
  static constexpr int kTicksOfPatience = 8;
  static constexpr absl::Duration kCompileAllowance = absl::Seconds(20);

  // Some work, for as long as this lives. It takes no longer than `allowance` on an idle device.
  class Errand {
   public:
    explicit Errand(Watchdog& watchdog, absl::Duration allowance = {});
    Errand(const Errand&) = delete;
    Errand& operator=(const Errand&) = delete;
    ~Errand();

   private:
    Watchdog& watchdog_;
    std::list<Entry>::iterator entry_;
  };

  // Whether some work has been late for kTicksOfPatience in a row. Counting ticks, and not time,
  // forgives a process that was stopped.
  bool Tick();

 private:
  absl::Mutex mutex_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fuseline
