// What must hold of any graph that passes validation.

#pragma once

#include "absl/types/span.h"
#include "graph/graph.h"
#include "kernels/target.h"

namespace fuseline::test {

// Validates the graph, and plans it for a device with each of `loops`. A refusal is fine. Aborts on
// a plan that leaves its arena, and on a proof of independent rows that a larger batch belies.
void CheckPlans(const Graph& graph, absl::Span<const TensorType> inputs,
                absl::Span<const MainLoop> loops);

}  // namespace fuseline::test
