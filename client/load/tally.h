// What became of the requests of a run.

#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "client/load/driver.h"
#include "client/load/histogram.h"

namespace fuseline {

// Each request is answered, an error, or unsent.
struct Tally {
  struct Errors {
    int64_t count = 0;
    std::string first_message;
    LoadClock::time_point first_time = LoadClock::time_point::max();
  };

  // With OK, and correctly if that is checked.
  int64_t answered = 0;
  // Those of the answered that took longer than their deadline.
  int64_t late = 0;
  // By the name of the status code, or WRONG_ANSWER.
  std::map<std::string, Errors> errors;
  // Due in an open loop, when too many were in flight or the generator was too far behind.
  int64_t unsent = 0;

  // Of the answered, from the time when each was due.
  Histogram latency;
  // In an open loop, the part of that which passed before sending.
  Histogram send_delay;
  // Empty unless answers tell.
  Histogram queue_time;
  Histogram device_time;
  // Zero unless the server tells.
  ServerTotals server;

  int64_t error_count() const;
  int64_t total() const { return answered + error_count() + unsent; }
  int64_t good() const { return answered - late; }
  int64_t failed() const { return total() - good(); }

  void Add(const Tally& other);
};

// A tally that many threads write to. Each has a shard of its own, so none waits for another.
class Recorder {
 public:
  explicit Recorder(absl::Duration deadline) : deadline_(deadline) {}

  void Record(const Answer& answer, LoadClock::time_point due,
              std::optional<LoadClock::time_point> sent = {});
  void RecordUnsent(int64_t count);

  Tally Sum() const;

 private:
  struct alignas(64) Shard {
    mutable absl::Mutex mutex;
    // Most shards are never used, and histograms are large.
    std::optional<Tally> tally ABSL_GUARDED_BY(mutex);
  };

  template <typename Change>
  void Update(Change change);

  const absl::Duration deadline_;
  std::array<Shard, 64> shards_;
};

}  // namespace fuseline
