#include "server/metrics.h"

#include <optional>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "graph/failure.h"
#include "prometheus/gauge.h"

namespace fuseline {
namespace {

constexpr auto kSeconds =
    std::to_array<double>({25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025,
                           0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10});
constexpr auto kBatchSizes = std::to_array<double>({1, 2, 4, 8, 16, 32, 64, 128, 256});

template <typename Metric>
prometheus::Family<Metric>& AddFamily(prometheus::Registry& registry, const std::string& name,
                                      const std::string& help) {
  return prometheus::detail::Builder<Metric>()
      .Name("fuseline_" + name)
      .Help(help)
      .Register(registry);
}

}  // namespace

using prometheus::Counter;
using prometheus::Gauge;
using prometheus::Histogram;

Metrics::Metrics(const Scheduler& scheduler, absl::Span<const std::unique_ptr<Worker>> workers,
                 const ModelRepository& models)
    : scheduler_(scheduler),
      workers_(workers),
      models_(models),
      validation_failures_(
          AddFamily<Counter>(registry_, "validation_failures_total", "Calls refused as invalid.")),
      queue_duration_(kSeconds),
      batch_size_(kBatchSizes) {
  for (const std::unique_ptr<Worker>& worker : workers) {
    device_durations_.try_emplace(worker->info().index, kSeconds);
  }
}

Metrics::Method::Method(Metrics& metrics, std::string_view name)
    : metrics_(metrics), name_(name), duration_(kSeconds) {}

void Metrics::Method::Record(absl::Time arrived, const absl::Status& status) {
  ++calls_.at(static_cast<int>(status.code()));
  duration_.Observe(absl::ToDoubleSeconds(absl::Now() - arrived));
  if (const std::optional<Failure> failure = GetFailure(status)) {
    metrics_.validation_failures_.Add({{"op", failure->op}, {"reason", failure->reason}})
        .Increment();
  }
}

Metrics::Method& Metrics::Of(std::string_view name) {
  const absl::MutexLock lock(mutex_);
  return methods_.try_emplace(name, *this, name).first->second;
}

void Metrics::RecordOutcome(const Outcome& outcome, absl::Time queued) {
  queue_duration_.Observe(absl::ToDoubleSeconds(outcome.started - queued));
  device_durations_.at(outcome.device).Observe(absl::ToDoubleSeconds(outcome.device_time));
  if (outcome.place_in_batch == 0) batch_size_.Observe(outcome.batch_size);
}

void Metrics::CollectCalls(prometheus::Registry& now) const {
  AddFamily<Gauge>(now, "queue_depth", "Requests accepted and not yet answered.")
      .Add({})
      .Set(scheduler_.depth());
  queue_duration_.CopyTo(AddFamily<Histogram>(
      now, "queue_duration_seconds", "Time that a request waited for its batch to start."));
  batch_size_.CopyTo(AddFamily<Histogram>(now, "batch_size", "Requests in a batch."));
  auto& requests = AddFamily<Counter>(now, "requests_total", "Calls answered, by status code.");
  auto& durations = AddFamily<Histogram>(now, "request_duration_seconds",
                                         "Time from a call's arrival to its answer.");
  const absl::MutexLock lock(mutex_);
  for (const auto& [name, method] : methods_) {
    const prometheus::Labels::value_type label = {"method", std::string(name)};
    method.duration_.CopyTo(durations, {label});
    for (size_t code = 0; code < method.calls_.size(); ++code) {
      if (method.calls_[code] == 0) continue;
      requests.Add({label, {"code", absl::StatusCodeToString(static_cast<absl::StatusCode>(code))}})
          .Increment(method.calls_[code]);
    }
  }
}

void Metrics::CollectDevices(prometheus::Registry& now) const {
  auto& durations = AddFamily<Histogram>(now, "device_duration_seconds",
                                         "Time that a request's batch spent on the device.");
  auto& busy = AddFamily<Counter>(now, "device_busy_seconds_total", "Time with a batch in flight.");
  auto& memory = AddFamily<Gauge>(now, "device_memory_bytes", "Arenas and resident constants.");
  auto& staging = AddFamily<Gauge>(now, "staging_bytes", "Host memory that a device reaches.");
  auto& compiles = AddFamily<Counter>(now, "kernel_compiles_total", "Programs built from source.");
  auto& plans = AddFamily<Counter>(now, "plans_total", "Plans made for a new graph or shape.");
  auto& hits = AddFamily<Counter>(now, "cache_hits_total", "Plans and programs found ready.");
  auto& healthy = AddFamily<Gauge>(now, "device_healthy", "1 unless the device is lost or hangs.");
  auto& failures = AddFamily<Counter>(now, "device_failures_total", "Times that it was either.");
  auto& retries = AddFamily<Counter>(now, "batch_retries_total", "Batches split or run again.");
  auto& evictions = AddFamily<Counter>(now, "evictions_total", "Graphs that had to make room.");
  for (const std::unique_ptr<Worker>& worker : workers_) {
    const DeviceCounters& counters = worker->counters();
    const prometheus::Labels::value_type device = {"device", std::to_string(worker->info().index)};
    device_durations_.at(worker->info().index).CopyTo(durations, {device});
    busy.Add({device}).Increment(counters.busy_nanoseconds * 1e-9);
    memory.Add({device}).Set(counters.allocated_bytes);
    healthy.Add({device}).Set(worker->health() == Health::kHealthy ? 1 : 0);
    failures.Add({device}).Increment(counters.failures);
    retries.Add({device}).Increment(counters.retries);
    evictions.Add({device}).Increment(counters.evictions);
    staging.Add({device}).Set(counters.staging_bytes);
    compiles.Add({device}).Increment(counters.compiles);
    plans.Add({device}).Increment(counters.plans_made);
    hits.Add({device, {"cache", "plan"}}).Increment(counters.plan_hits);
    hits.Add({device, {"cache", "program"}}).Increment(counters.program_hits);
    hits.Add({device, {"cache", "disk"}}).Increment(counters.disk_hits);
  }
}

void Metrics::CollectModels(prometheus::Registry& now) const {
  AddFamily<Gauge>(now, "models_ready", "Models in service.")
      .Add({})
      .Set(models_.Count([](const ModelState& state) { return state.served != nullptr; }));
  AddFamily<Gauge>(now, "models_failed", "Models whose last load failed.")
      .Add({})
      .Set(models_.Count([](const ModelState& state) { return state.failed; }));
}

std::vector<prometheus::MetricFamily> Metrics::Collect() const {
  prometheus::Registry now;
  CollectCalls(now);
  CollectDevices(now);
  CollectModels(now);
  std::vector<prometheus::MetricFamily> families = registry_.Collect();
  for (prometheus::MetricFamily& family : now.Collect()) families.push_back(std::move(family));
  return families;
}

}  // namespace fuseline
