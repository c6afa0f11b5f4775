#include "client/load.h"

#include <chrono>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status_macros.h"
#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/mutex.h"

namespace fuseline {
namespace {

// One phase of load: callers that each send their next request from the last one's callback.
class ClosedLoop {
 public:
  ClosedLoop(Client& client, const v1::ExecuteRequest& request, int callers,
             absl::Duration duration)
      : client_(client), request_(request), callers_(callers), duration_(duration) {}

  LoadResult Run() && {
    for (int caller = 0; caller < callers_; ++caller) Send();
    running_.Wait();
    const absl::MutexLock lock(mutex_);
    result_.elapsed = Elapsed();
    return std::move(result_);
  }

 private:
  absl::Duration Elapsed() const {
    return absl::FromChrono(std::chrono::steady_clock::now() - start_);
  }

  void Send() {
    client_.ExecuteAsync(request_, [this, sent = Elapsed()](const auto& response) {
      const absl::Duration now = Elapsed();
      Record(response, now - sent);
      if (now < duration_) {
        Send();
      } else {
        running_.DecrementCount();
      }
    });
  }

  void Record(const absl::StatusOr<v1::ExecuteResponse>& response, absl::Duration latency) {
    const absl::MutexLock lock(mutex_);
    if (!response.ok()) {
      LoadResult::Errors& errors = result_.errors[response.status().code()];
      if (errors.count++ == 0) errors.first_message = response.status().message();
      return;
    }
    const v1::ExecutionStats& stats = response->stats();
    ++result_.requests;
    result_.batches += 1.0 / stats.batch_size();
    result_.latency.Record(latency);
    result_.queue_time.Record(absl::Seconds(stats.queue_seconds()));
    result_.device_time.Record(absl::Seconds(stats.device_seconds()));
  }

  Client& client_;
  const v1::ExecuteRequest& request_;
  const int callers_;
  const absl::Duration duration_;
  absl::BlockingCounter running_{callers_};

  absl::Mutex mutex_;
  LoadResult result_ ABSL_GUARDED_BY(mutex_);
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace

absl::StatusOr<LoadResult> RunLoad(Client& client, const v1::ExecuteRequest& request,
                                   const LoadOptions& options) {
  RETURN_IF_ERROR(client.Execute(request).status());
  ClosedLoop(client, request, options.concurrency, options.warm_up).Run();
  return ClosedLoop(client, request, options.concurrency, options.duration).Run();
}

}  // namespace fuseline
