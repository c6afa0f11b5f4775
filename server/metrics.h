// What the server reports to Prometheus. docs/operations.md lists the metrics.

#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "prometheus/counter.h"
#include "prometheus/family.h"
#include "prometheus/registry.h"
#include "server/histogram.h"
#include "server/models/repository.h"
#include "server/scheduler.h"
#include "worker/worker.h"

namespace fuseline {

// Thread-safe. Every label value comes from a fixed set, and none from a request.
class Metrics {
 public:
  class Method {
   public:
    Method(Metrics& metrics, std::string_view name);

    std::string_view name() const { return name_; }

    // Counts a call that ends now.
    void Record(absl::Time arrived, const absl::Status& status);

   private:
    friend class Metrics;

    Metrics& metrics_;
    std::string_view name_;
    std::array<std::atomic<int64_t>, static_cast<int>(absl::StatusCode::kUnauthenticated) + 1>
        calls_{};
    SharedHistogram duration_;
  };

  // Reads these at each scrape.
  Metrics(const Scheduler& scheduler, absl::Span<const std::unique_ptr<Worker>> workers,
          const ModelRepository& models);

  // `name` must be a literal.
  Method& Of(std::string_view name);
  void RecordOutcome(const Outcome& outcome, absl::Time queued);

  std::vector<prometheus::MetricFamily> Collect() const;

 private:
  void CollectCalls(prometheus::Registry& now) const;
  void CollectDevices(prometheus::Registry& now) const;
  void CollectModels(prometheus::Registry& now) const;

  const Scheduler& scheduler_;
  absl::Span<const std::unique_ptr<Worker>> workers_;
  const ModelRepository& models_;
  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& validation_failures_;
  SharedHistogram queue_duration_;
  SharedHistogram batch_size_;
  std::map<int, SharedHistogram> device_durations_;  // By index.
  mutable absl::Mutex mutex_;
  std::map<std::string_view, Method> methods_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fuseline
