// What a device's past batches of one kind say about its next.

#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/time/time.h"

namespace fuseline {

// Sizes are in any unit that grows with the work. A larger batch never costs more for each unit, so
// scaling a measured one up is safe, and the largest size grows to its budget from below.
class Pace {
 public:
  // A batch may always take twice as long as the quickest. Otherwise a model whose lone request is
  // past the budget would not batch, even where that costs almost nothing.
  void Record(int64_t size, absl::Duration time, absl::Duration budget) {
    time = std::max(time, absl::Microseconds(1));
    quickest_ = measured() ? std::min(quickest_, time) : time;
    const double room = absl::FDivDuration(std::max(budget, 2 * quickest_), time);
    const double fitting = static_cast<double>(size) * room;
    largest_ = room < 1 ? fitting : std::max(largest_, fitting);
    last_size_ = size;
    last_time_ = time;
  }

  bool measured() const { return last_size_ > 0; }
  // Each is zero until it is measured.
  absl::Duration quickest() const { return quickest_; }
  double largest() const { return largest_; }
  absl::Duration Estimate(int64_t size) const {
    if (!measured()) return {};
    const double share = static_cast<double>(size) / static_cast<double>(last_size_);
    return std::max(quickest_, last_time_ * std::min(share, 1.0));
  }

 private:
  absl::Duration quickest_;
  double largest_ = 0;
  int64_t last_size_ = 0;
  absl::Duration last_time_;
};

}  // namespace fuseline
