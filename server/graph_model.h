// A graph as a model.

#pragma once

#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "graph/model.h"

namespace fuseline {

// The name and declared type of each of the graph's inputs.
std::vector<Port> InputPorts(const Graph& graph);

// The inputs' types, with `rows` where axis 0 may have any size and `length` where another may.
std::vector<TensorType> TypesAt(absl::Span<const Port> inputs, int64_t rows, int64_t length);

// Whether an input may have any size along some axis from `first` on.
bool HasFreeAxis(absl::Span<const Port> inputs, int first);

// Validates the graph as far as its declared inputs allow: fails only if it could run at no size.
absl::Status CheckCanRun(const Graph& graph);

// A model that gives `graph` for every call. Graphs do not declare their outputs, so those are
// found by trying sizes; if none of them fits, it fails as the smallest does.
absl::StatusOr<std::shared_ptr<Model>> MakeGraphModel(std::shared_ptr<const Graph> graph);

}  // namespace fuseline
