#include "server/warm_up.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "graph/failure.h"
#include "server/call.h"
#include "server/graph_model.h"
#include "worker/task_pool.h"

namespace fuseline {
namespace {

using Workers = absl::Span<const std::unique_ptr<Worker>>;

// Larger inputs decide no shapes, and are tried without elements.
constexpr int64_t kMostZeroBytes = 1 << 16;
// No value of a trial is larger, unless the trial is the smallest that the model allows.
constexpr int64_t kMostValueBytes = int64_t{128} << 20;

constexpr int64_t kEveryBatchUpTo = 64;

// Enough for the windows of most image models, which a length of 1 is not.
constexpr int64_t kRoomyLength = 224;

// A model, and what its calls are held to.
struct Subject {
  std::shared_ptr<Model> model;
  RequestLimits limits;
};

// A call to plan for. It may lack elements, and cannot run.
absl::StatusOr<Call> Trial(const Subject& subject, int64_t rows, int64_t length,
                           int64_t most_zero_bytes = kMostZeroBytes) {
  std::vector<DecodedTensor> inputs;
  for (TensorType& type : TypesAt(subject.model->inputs(), rows, length)) {
    std::string zeros(type.bytes() <= most_zero_bytes ? type.bytes() : 0, '\0');
    ASSIGN_OR_RETURN(inputs.emplace_back(),
                     DecodedTensor::Of(std::move(type), absl::Cord(std::move(zeros)), false));
  }
  const std::vector<std::string_view> unnamed(inputs.size());
  return Call::From(subject.model, unnamed, std::move(inputs), subject.limits);
}

absl::Status Prepare(const absl::StatusOr<Call>& trial, Workers workers) {
  RETURN_IF_ERROR(trial.status());
  for (const std::unique_ptr<Worker>& worker : workers) {
    RETURN_IF_ERROR(worker->Prepare(trial->graph, trial->signature->inputs));
  }
  return absl::OkStatus();
}

// Kernels change with a size only where a tile rule or an alignment does, so the lengths rise in
// small steps, odd and even. One that fails is one that the model does not take, or past a limit.
// Sizes are prepared side by side, and so are the programs that they need.
void PrepareLargerSizes(const Subject& subject, Workers workers) {
  if (!HasFreeAxis(subject.model->inputs(), 0)) return;
  const bool free_length = HasFreeAxis(subject.model->inputs(), 1);
  std::vector<int64_t> batches = {1, 2, 8, 32};
  if (!free_length) {  // Tiles change with the number of waves, which any batch size can tip.
    batches.resize(kEveryBatchUpTo);
    std::iota(batches.begin(), batches.end(), 1);
    batches.push_back(2 * kEveryBatchUpTo);
  }
  std::vector<int64_t> lengths = {1,  2,  3,  4,   6,   9,   16,  23, 32,
                                  45, 64, 91, 128, 181, 256, 361, 512};
  if (!free_length) lengths.resize(1);
  TaskPool planners(BackgroundThreads());
  for (const int64_t length : lengths) {
    const auto most_rows = std::make_shared<std::atomic<int64_t>>(batches.back());
    for (const int64_t rows : batches) {
      planners.Schedule([=] {
        if (rows > *most_rows) return;
        const absl::StatusOr<Call> trial = Trial(subject, rows, length);
        if (!trial.ok()) return;
        if (trial->signature->largest_value_bytes > kMostValueBytes ||
            (rows > 8 && !trial->signature->rows_independent) || !Prepare(trial, workers).ok()) {
          *most_rows = rows;
        }
      });
    }
  }
}

// The only floats that do are scalars and lists: scales, and the ends of ranges.
bool MayDecideShapes(const Port& input) {
  return input.type.element.type_class() != TypeClass::kFloat || input.type.rank() <= 1;
}

std::string ReasonOf(const absl::Status& status) {
  return GetFailure(status).value_or(Failure{}).reason;
}

// Whether every call would fail as one with zeros did.
bool IsHopeless(const Subject& subject, const absl::Status& status) {
  const absl::Span<const Port> inputs = subject.model->inputs();
  if (!HasFreeAxis(inputs, 0) && std::ranges::none_of(inputs, MayDecideShapes)) return true;
  const std::string reason = ReasonOf(status);
  // An attribute may arrive as an input, or suit only some sizes. If so, the failure changes with
  // them.
  if (reason == "bad_attribute") {
    return Trial(subject, 1, 1, 0).status() == status &&
           Trial(subject, 2, kRoomyLength).status() == status;
  }
  return reason == "unknown_operator" || reason == "unsupported_type";
}

}  // namespace

absl::Status WarmUp(const std::shared_ptr<const Graph>& graph, Workers workers,
                    const RequestLimits& limits) {
  RETURN_IF_ERROR(limits.Check(*graph));
  RETURN_IF_ERROR(CheckCanRun(*graph));
  if (HasFreeAxis(InputPorts(*graph), 1)) return absl::OkStatus();
  const absl::StatusOr<std::shared_ptr<Model>> model = MakeGraphModel(graph);
  if (!model.ok()) return absl::OkStatus();  // It needs a number of rows that was not tried.
  const Subject subject = {*model, limits};
  const absl::StatusOr<Call> smallest = Trial(subject, 1, 1);
  if (smallest.ok() || ReasonOf(smallest.status()) == "too_large") {
    RETURN_IF_ERROR(Prepare(smallest, workers));
  }
  PrepareLargerSizes(subject, workers);
  return absl::OkStatus();
}

absl::Status WarmUp(const std::shared_ptr<Model>& model, Workers workers,
                    const RequestLimits& limits) {
  const Subject subject = {model, limits};
  absl::Status status = Prepare(Trial(subject, 1, 1), workers);
  if (!status.ok() && !IsHopeless(subject, status))
    status = Trial(subject, 1, kRoomyLength).status();
  if (!status.ok() && IsHopeless(subject, status)) return status;
  PrepareLargerSizes(subject, workers);
  return absl::OkStatus();
}

}  // namespace fuseline
