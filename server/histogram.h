// A histogram that many threads add to at once. Prometheus's own takes a lock each time.

#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "prometheus/family.h"
#include "prometheus/histogram.h"

namespace fuseline {

// Thread-safe.
class SharedHistogram {
 public:
  // The upper bounds of its buckets, rising. They must outlive it.
  explicit SharedHistogram(absl::Span<const double> bounds)
      : bounds_(bounds), counts_(bounds.size() + 1) {}

  void Observe(double value) {
    ++counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()];
    sum_ += value;
  }

  void CopyTo(prometheus::Family<prometheus::Histogram>& family,
              const prometheus::Labels& labels = {}) const {
    family.Add(labels, std::vector(bounds_.begin(), bounds_.end()))
        .ObserveMultiple({counts_.begin(), counts_.end()}, sum_);
  }

 private:
  absl::Span<const double> bounds_;
  std::vector<std::atomic<int64_t>> counts_;
  std::atomic<double> sum_ = 0;
};

}  // namespace fuseline
