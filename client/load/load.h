// The load generator: one run at one level of load. study.h strings runs together.

#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>

#include "absl/time/time.h"
#include "client/load/driver.h"
#include "client/load/tally.h"

namespace fuseline {

enum class Arrivals : uint8_t { kPoisson, kFixed };

struct LoadOptions {
  // A closed loop has this many requests in flight: each answer is followed at once by another.
  int concurrency = 16;
  // With this many requests per second, the loop is open instead: they fall due by a schedule that
  // no answer affects, and latency counts from then, so a stall is charged to all who would wait.
  std::optional<double> rate;
  Arrivals arrivals = Arrivals::kPoisson;
  // A request that falls due while this many are in flight is counted as unsent.
  int max_in_flight = 1 << 14;
  // The threads that share the schedule.
  int senders = 1;

  // The same load runs unmeasured for this long first, while kernels compile and buffers grow.
  absl::Duration warm_up = absl::Seconds(1);
  absl::Duration duration = absl::Seconds(5);
  // An answer that takes longer is late.
  absl::Duration deadline = absl::InfiniteDuration();
};

struct LoadResult : Tally {
  LoadOptions options;
  // From the start to the last answer, or to the end of the schedule if that is later.
  absl::Duration elapsed;

  double PerSecond(int64_t count) const { return count / absl::ToDoubleSeconds(elapsed); }
  double throughput() const { return PerSecond(answered); }
  double goodput() const { return PerSecond(good()); }
  // Only where the server tells.
  std::optional<double> mean_batch_size() const {
    return server.batches > 0 ? std::optional(server.requests / server.batches) : std::nullopt;
  }
};

struct LoadControl {
  // Gets the result so far, a few times a second, on the thread that called RunLoad.
  std::function<void(const LoadResult&, bool warming_up)> progress;
  // Once this is set, nothing more is sent.
  const std::atomic<bool>* stop = nullptr;

  bool stopped() const { return stop != nullptr && stop->load(std::memory_order_relaxed); }
};

// Blocks until the last answer. `driver` has been prepared.
LoadResult RunLoad(Driver& driver, const LoadOptions& options, const LoadControl& control = {});

}  // namespace fuseline
