// What one model has served since it was loaded.

#pragma once

#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "worker/job.h"

namespace fuseline {

// Thread-safe.
class ModelStatistics {
 public:
  // Times are sums over requests.
  struct Totals {
    int64_t successes = 0;
    int64_t failures = 0;
    int64_t batches = 0;
    absl::Duration success_time;
    absl::Duration failure_time;
    absl::Duration queue_time;   // Of the successes.
    absl::Duration device_time;  // Of the successes.
    absl::Time last_request = absl::UnixEpoch();
  };

  // Counts a request that ends now.
  void Record(absl::Time arrived, const absl::StatusOr<Outcome>& outcome);

  Totals totals() const;

 private:
  mutable absl::Mutex mutex_;
  Totals totals_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fuseline
