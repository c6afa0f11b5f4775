// Gets a graph or a model ready on the devices before its first request: uploads its constants, and
// compiles its kernels for a range of sizes. Both functions block.

#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "graph/model.h"
#include "server/limits.h"
#include "worker/worker.h"

namespace fuseline {

// Fails if the graph could run at no size. Prepares it only if no size but the batch's is free.
absl::Status WarmUp(const std::shared_ptr<const Graph>& graph,
                    absl::Span<const std::unique_ptr<Worker>> workers,
                    const RequestLimits& limits = {});

// Tries zeros at a few small sizes, and fails only where no other inputs could do better.
absl::Status WarmUp(const std::shared_ptr<Model>& model,
                    absl::Span<const std::unique_ptr<Worker>> workers,
                    const RequestLimits& limits = {});

}  // namespace fuseline
