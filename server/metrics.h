// What the server reports to Prometheus. docs/server.md lists the metrics.

#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "prometheus/collectable.h"
#include "prometheus/counter.h"
#include "prometheus/family.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "server/scheduler.h"
#include "worker/worker.h"

namespace fuseline {

// Thread-safe. Every label value comes from a fixed set, and none from a request.
class Metrics final : public prometheus::Collectable {
 public:
  // The series of one method, which are slow to look up.
  class Method {
   public:
    Method(Metrics& metrics, std::string_view name);

    // Counts a call that ends now.
    void Record(absl::Time arrived, const absl::Status& status);

   private:
    prometheus::Counter& CounterOf(absl::StatusCode code);

    Metrics& metrics_;
    const std::string name_;
    prometheus::Counter& successes_;
    prometheus::Histogram& duration_;
  };

  // Reads the scheduler and the workers at each scrape.
  Metrics(const Scheduler& scheduler, absl::Span<const std::unique_ptr<Worker>> workers);

  // `name` must be a literal.
  Method& Of(std::string_view name);
  void RecordOutcome(const Outcome& outcome, absl::Time queued);

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  const Scheduler& scheduler_;
  absl::Span<const std::unique_ptr<Worker>> workers_;
  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& requests_;
  prometheus::Family<prometheus::Counter>& validation_failures_;
  prometheus::Family<prometheus::Histogram>& request_duration_;
  prometheus::Histogram& queue_duration_;
  absl::flat_hash_map<int, prometheus::Histogram*> device_durations_;  // By index.
  prometheus::Histogram& batch_size_;
  absl::Mutex mutex_;
  std::map<std::string_view, Method> methods_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fuseline
