// A histogram of durations, for percentiles.

#pragma once

#include <memory>

#include "absl/time/time.h"

struct hdr_histogram;

namespace fuseline {

// Keeps three significant digits, from a microsecond to an hour, in constant memory.
// Not thread-safe.
class Histogram {
 public:
  Histogram();

  void Record(absl::Duration duration);
  void Add(const Histogram& other);

  bool empty() const;

  // Both are zero where nothing was recorded. `percent` is 0 to 100.
  absl::Duration Percentile(double percent) const;
  absl::Duration Mean() const;

 private:
  std::unique_ptr<hdr_histogram, void (*)(hdr_histogram*)> counts_;
};

}  // namespace fuseline
