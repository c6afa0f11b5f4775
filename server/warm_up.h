// Gets a graph ready on the devices before its first request.

#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "graph/graph.h"
#include "worker/worker.h"

namespace fuseline {

// Validates the graph as far as its declared inputs allow. Where they fix every size but the
// batch's, also uploads its constants and compiles its kernels for a range of batch sizes. Blocks.
absl::Status WarmUp(const std::shared_ptr<const Graph>& graph,
                    absl::Span<const std::unique_ptr<Worker>> workers);

}  // namespace fuseline
