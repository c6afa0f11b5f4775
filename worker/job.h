// What the scheduler hands to a worker, and what comes back.

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/time/time.h"
#include "graph/graph.h"
#include "graph/infer.h"

namespace fuseline {

// From this size on, a tensor is worth a transfer of its own, and is shared instead of copied.
inline constexpr int64_t kLargeTensorBytes = 64 << 10;

using Elements = absl::InlinedVector<absl::Cord, 2>;  // Of each of some tensors.

struct Outcome {
  Elements outputs;  // Large ones lie in a device's staging memory, which they keep from reuse.
  int device = 0;
  int batch_size = 0;
  int place_in_batch = 0;
  int kernels = 0;
  absl::Time started;  // When the batch went to the device.
  absl::Duration device_time;
};

enum class Priority : uint8_t { kHigh, kNormal, kLow };

// For how long someone waits for a job.
struct Patience {
  absl::Time deadline = absl::InfiniteFuture();
  const std::atomic<bool>* cancelled = nullptr;  // If set, it outlives the job.

  // OK, or why the job should not start any more.
  absl::Status At(absl::Time now) const;
};

// One validated request.
struct Job {
  static constexpr int kMostShortages = 16;

  std::shared_ptr<const Graph> graph;
  std::shared_ptr<const Signature> signature;
  Elements inputs;
  size_t owner = 0;  // A hash of its model or graph. Owners get equal shares of the devices' time.
  Priority priority = Priority::kNormal;
  Patience patience;
  bool suspect = false;  // It was on a device that failed, and now runs alone.
  int shortages = 0;     // How often a device had no memory for it alone.
  // Called exactly once, on any thread.
  absl::AnyInvocable<void(const absl::StatusOr<Outcome>&)> done;
};

// Jobs of one graph. If their rows are independent they differ at most in the number of rows, and
// are merged along axis 0. Otherwise their inputs have the same types, and they are stacked.
using Batch = std::vector<Job>;

// The RESOURCE_EXHAUSTED of a server that is busy, which is worth a retry, unlike that of a request
// that does not fit a device.
absl::Status Overloaded(std::string_view message);
bool IsOverloaded(const absl::Status& status);

// Jobs that will not run, mostly because nobody waits for them any more. They are answered when
// this is destroyed, so declare it before taking a lock.
class Abandoned {
 public:
  explicit Abandoned(absl::Time now) : now_(now) {}
  Abandoned(const Abandoned&) = delete;
  Abandoned& operator=(const Abandoned&) = delete;
  ~Abandoned();

  void Add(Job job, absl::Status reason) {
    claimed_.emplace_back(std::move(job), std::move(reason));
  }

  // Takes the job if it is one, or will be after `margin`, and tells whether it did.
  bool Claim(Job& job, absl::Duration margin = {});

  // The earliest among the jobs that it left.
  absl::Time next_deadline() const { return next_deadline_; }

 private:
  absl::Time now_;
  absl::Time next_deadline_ = absl::InfiniteFuture();
  std::vector<std::pair<Job, absl::Status>> claimed_;
};

// A device, as a BatchSource knows it.
class Consumer {
 public:
  virtual ~Consumer() = default;

  // Tells it that its source may have a batch. Never blocks.
  virtual void Wake() = 0;
};

// Consumers call it from their own threads. It never blocks.
class BatchSource {
 public:
  virtual ~BatchSource() = default;

  // After giving nothing, it wakes the consumer once there may be something.
  virtual std::optional<Batch> Take(Consumer& consumer) = 0;

  // Takes back jobs of any graphs that the consumer will not run after all, for whichever is next.
  virtual void Return(Consumer& consumer, std::vector<Job> jobs) = 0;

  // Tells how much of the device's time a batch took.
  virtual void Record(const Consumer& consumer, const Batch& batch, absl::Duration time) = 0;
};

}  // namespace fuseline
