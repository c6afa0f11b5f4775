#include "server/models/statistics.h"

#include "absl/time/clock.h"

namespace fuseline {

void ModelStatistics::Record(absl::Time arrived, const absl::StatusOr<Outcome>& outcome) {
  const absl::Duration elapsed = absl::Now() - arrived;
  const absl::MutexLock lock(mutex_);
  totals_.last_request = arrived;
  if (!outcome.ok()) {
    ++totals_.failures;
    totals_.failure_time += elapsed;
    return;
  }
  ++totals_.successes;
  if (outcome->place_in_batch == 0) ++totals_.batches;
  totals_.success_time += elapsed;
  totals_.queue_time += outcome->started - arrived;
  totals_.device_time += outcome->device_time;
}

ModelStatistics::Totals ModelStatistics::totals() const {
  const absl::MutexLock lock(mutex_);
  return totals_;
}

}  // namespace fuseline
