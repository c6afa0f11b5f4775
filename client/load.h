// A closed-loop load generator. load_report.h puts its findings into words.

#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/client.h"
#include "client/histogram.h"

namespace fuseline {

struct LoadOptions {
  // The number of requests in flight: each answer is followed at once by another request.
  int concurrency = 16;
  // The same load runs unmeasured for this long first, while kernels compile and buffers grow.
  absl::Duration warm_up = absl::Seconds(1);
  absl::Duration duration = absl::Seconds(5);
};

struct LoadResult {
  struct Errors {
    int64_t count = 0;
    std::string first_message;
  };

  // From the first request to the last answer.
  absl::Duration elapsed;
  std::map<absl::StatusCode, Errors> errors;

  // The rest describes the requests that succeeded.
  int64_t requests = 0;
  // A request in a batch of n counts as 1/n of a batch.
  double batches = 0;
  Histogram latency;
  Histogram queue_time;
  Histogram device_time;

  double requests_per_second() const { return requests / absl::ToDoubleSeconds(elapsed); }
  double mean_batch_size() const { return requests == 0 ? 0 : requests / batches; }
  absl::Status status() const {
    return errors.empty() ? absl::OkStatus() : absl::UnknownError("some requests failed");
  }
};

// Sends `request` over and over, and blocks until the last answer. Fails if a first call on its own
// does; later failures are counted in the result.
absl::StatusOr<LoadResult> RunLoad(Client& client, const v1::ExecuteRequest& request,
                                   const LoadOptions& options);

}  // namespace fuseline
