// What the scheduler hands to a worker, and what comes back.

#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "graph/graph.h"

namespace fuseline {

struct Outcome {
  absl::Span<const std::string_view> outputs;  // In staging memory: valid during the callback only.
  int device = 0;
  int batch_size = 0;
  int place_in_batch = 0;
  int kernels = 0;
  absl::Time started;  // When the batch went to the device.
  absl::Duration device_time;
};

// One validated request.
struct Job {
  std::shared_ptr<const Graph> graph;
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
  std::vector<std::string_view> data;  // Of each input; the caller's, until `done` is called.
  bool rows_independent = false;       // As RowsAreIndependent proves.
  int64_t largest_value_bytes = 0;     // Among those that are not constants.
  absl::Time deadline = absl::InfiniteFuture();
  // Called exactly once, usually on a worker's thread, so it must not block.
  absl::AnyInvocable<void(const absl::StatusOr<Outcome>&)> done;
};

// Jobs of one graph. If their rows are independent they differ at most in the number of rows, and
// are merged along axis 0. Otherwise their inputs have the same types, and they are stacked.
using Batch = std::vector<Job>;

// Answers the jobs whose deadline has passed and removes them. Tells whether there were any.
inline bool AnswerExpired(Batch& batch, absl::Time now) {
  return std::erase_if(batch, [&](Job& job) {
           if (job.deadline > now) return false;
           job.done(absl::DeadlineExceededError("the deadline passed in the queue"));
           return true;
         }) > 0;
}

class BatchSource {
 public:
  virtual ~BatchSource() = default;

  // Never blocks. Workers call it from their own threads.
  virtual std::optional<Batch> Take() = 0;
};

}  // namespace fuseline
