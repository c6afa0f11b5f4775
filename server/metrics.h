// What the server reports to Prometheus. docs/server.md lists the metrics.

#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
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

// Ends a call. Called exactly once, on any thread.
using Done = absl::AnyInvocable<void(absl::Status)>;

// Thread-safe. Every label value comes from a fixed set, and none from a request.
class Metrics final : public prometheus::Collectable {
 public:
  // Reads the scheduler and the workers at each scrape.
  Metrics(const Scheduler& scheduler, absl::Span<const std::unique_ptr<Worker>> workers);

  // Starts a call's clock. The result records the call, and then passes its status to `done`.
  Done TimeCall(std::string_view method, Done done);
  void RecordOutcome(const Outcome& outcome, absl::Time queued);

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  void RecordCall(std::string_view method, const absl::Status& status, absl::Duration duration);

  const Scheduler& scheduler_;
  absl::Span<const std::unique_ptr<Worker>> workers_;
  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& requests_;
  prometheus::Family<prometheus::Counter>& validation_failures_;
  prometheus::Family<prometheus::Histogram>& request_duration_;
  prometheus::Histogram& queue_duration_;
  prometheus::Family<prometheus::Histogram>& device_duration_;
  prometheus::Histogram& batch_size_;
};

}  // namespace fuseline
