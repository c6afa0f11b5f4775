#include "server/warm_up.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/status/status_macros.h"
#include "graph/failure.h"
#include "graph/infer.h"

namespace fuseline {
namespace {

// The declared inputs, with `size` wherever any size is allowed.
std::vector<TensorType> InputsAt(const Graph& graph, int64_t size) {
  std::vector<TensorType> inputs;
  for (const ValueId id : graph.inputs) {
    inputs.push_back(std::get<Input>(graph.values[id].source).declared);
    std::ranges::replace(inputs.back().shape, kAnySize, size);
  }
  return inputs;
}

// Whether an input may have any size along some axis from `first` on.
bool HasFreeAxis(const Graph& graph, int first) {
  return std::ranges::any_of(InputsAt(graph, kAnySize), [&](const TensorType& type) {
    return type.rank() > first &&
           std::count(type.shape.begin() + first, type.shape.end(), kAnySize) > 0;
  });
}

bool DependsOnSizes(const absl::Status& status) {
  const std::string reason = GetFailure(status).value_or(Failure{}).reason;
  return reason == NameOf(Reason::kShapeMismatch) || reason == NameOf(Reason::kBadAttribute);
}

}  // namespace

absl::Status WarmUp(const std::shared_ptr<const Graph>& graph,
                    absl::Span<const std::unique_ptr<Worker>> workers) {
  const absl::StatusOr<ValueTypes> types = InferTypes(*graph, InputsAt(*graph, 1));
  if (!types.ok()) {
    // A size of 1 was only a guess, and real inputs may do better.
    return HasFreeAxis(*graph, 0) && DependsOnSizes(types.status()) ? absl::OkStatus()
                                                                    : types.status();
  }
  if (HasFreeAxis(*graph, 1)) return absl::OkStatus();

  // Kernels change with the batch only where a tile rule does, and those are far apart.
  const int64_t most_rows = HasFreeAxis(*graph, 0) && RowsAreIndependent(*graph, *types) ? 128 : 1;
  for (const std::unique_ptr<Worker>& worker : workers) {
    RETURN_IF_ERROR(worker->Prepare(graph, InputsAt(*graph, 1)));
    for (int64_t rows = 2; rows <= most_rows; rows *= 4) {
      if (!worker->Prepare(graph, InputsAt(*graph, rows)).ok()) break;  // Past a limit.
    }
  }
  return absl::OkStatus();
}

}  // namespace fuseline
