#include "server/warm_up.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "graph/infer.h"
#include "re2/re2.h"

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

// Whether no choice of the free sizes could mend a failure. It tries each size that the graph
// mentions; the failure must be the same for all, apart from the shapes that it quotes.
bool FailsAtAnySize(const Graph& graph, const absl::Status& failure) {
  constexpr size_t kMostSizes = 64;
  std::set<int64_t> sizes = {2};
  for (const Value& value : graph.values) {
    if (value.node() != nullptr) continue;
    const Tensor* constant = value.constant();
    const Shape& shape =
        (constant != nullptr ? constant->type : std::get<Input>(value.source).declared).shape;
    if (std::ranges::count(shape, kAnySize) > 1) return false;  // They may need different sizes.
    sizes.insert(shape.begin(), shape.end());
  }
  sizes.erase(kAnySize);
  const auto gist = [](const absl::Status& status) {
    std::string message(status.message());
    RE2::GlobalReplace(&message, R"(\[[0-9,]*\])", "");
    return message;
  };
  return sizes.size() <= kMostSizes && std::ranges::all_of(sizes, [&](int64_t size) {
           return gist(InferTypes(graph, InputsAt(graph, size)).status()) == gist(failure);
         });
}

}  // namespace

absl::Status WarmUp(const std::shared_ptr<const Graph>& graph,
                    absl::Span<const std::unique_ptr<Worker>> workers) {
  const absl::StatusOr<ValueTypes> types = InferTypes(*graph, InputsAt(*graph, 1));
  if (!types.ok()) {
    const bool hopeless = !HasFreeAxis(*graph, 0) || FailsAtAnySize(*graph, types.status());
    return hopeless ? types.status() : absl::OkStatus();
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
