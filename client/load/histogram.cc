#include "client/load/histogram.h"

#include <algorithm>
#include <cstdint>
#include <new>

#include "hdr/hdr_histogram.h"

namespace fuseline {
namespace {

constexpr int64_t kLongestMicroseconds = absl::ToInt64Microseconds(absl::Hours(1));

hdr_histogram* NewCounts() {
  hdr_histogram* counts = nullptr;
  if (hdr_init(1, kLongestMicroseconds, /*significant_figures=*/3, &counts) != 0) {
    throw std::bad_alloc();
  }
  return counts;
}

}  // namespace

Histogram::Histogram() : counts_(NewCounts(), hdr_close) {}

void Histogram::Record(absl::Duration duration) {
  hdr_record_value(counts_.get(), std::clamp<int64_t>(absl::ToInt64Microseconds(duration), 0,
                                                      kLongestMicroseconds));
}

void Histogram::Add(const Histogram& other) { hdr_add(counts_.get(), other.counts_.get()); }

bool Histogram::empty() const { return counts_->total_count == 0; }

absl::Duration Histogram::Mean() const {
  return absl::Microseconds(empty() ? 0 : hdr_mean(counts_.get()));
}

absl::Duration Histogram::Percentile(double percent) const {
  return absl::Microseconds(empty() ? 0 : hdr_value_at_percentile(counts_.get(), percent));
}

}  // namespace fuseline
