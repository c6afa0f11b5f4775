// What the load generator needs of a protocol: to send one request, again and again.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/load/checker.h"
#include "client/load/raw_tensor.h"

namespace fuseline {

using LoadClock = std::chrono::steady_clock;

// The server's account of some requests, as sums.
struct ServerTotals {
  int64_t requests = 0;
  // A request in a batch of n counts as 1/n of a batch.
  double batches = 0;
  absl::Duration queue_time;
  absl::Duration device_time;
};

struct Answer {
  // Before any checking, which is no part of the latency.
  LoadClock::time_point received = LoadClock::now();
  absl::Status status;
  // Whether the call succeeded, and `status` is the checker's verdict.
  bool wrong = false;
  // Of this request alone, where answers tell.
  std::optional<ServerTotals> server;
};

class Driver {
 public:
  using Callback = absl::AnyInvocable<void(const Answer&)>;

  virtual ~Driver() = default;

  // Sends the request once and waits, with time to spare for compiling. The outputs last until
  // Prepare returns.
  virtual absl::StatusOr<std::vector<RawTensor>> Probe() = 0;

  // Follows Probe and precedes Send. A checker must outlive the calls.
  virtual absl::Status Prepare(const Checker* checker, int most_in_flight) = 0;

  // Thread-safe, and returns at once. `done` runs once, on any thread, and may call Send.
  virtual void Send(Callback done) = 0;

  // The totals since the server started, where it keeps them and answers do not tell. Blocks.
  virtual std::optional<ServerTotals> ReadTotals() { return std::nullopt; }
};

// The time limit of the calls that set a test up: a deadline that suits a warm server would not let
// a cold one compile.
inline absl::Duration SetUpTimeout(absl::Duration timeout) {
  return std::max(timeout, absl::Minutes(1));
}

}  // namespace fuseline
