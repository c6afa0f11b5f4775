// Gives each tensor of a draft its place in the arena.

#pragma once

#include <vector>

#include "absl/types/span.h"
#include "kernels/draft.h"
#include "kernels/plan.h"

namespace fuseline {

struct ArenaLayout {
  std::vector<Region> regions;  // By BufferId; empty for those that are not in the arena.
  int64_t bytes = 0;
};

// Inputs come first, in order. A tensor's space is reused after the last step that touches it,
// unless it is an output.
ArenaLayout LayOutArena(const Draft& draft, absl::Span<const BufferId> inputs,
                        absl::Span<const BufferId> outputs, const PlanOptions& options);

}  // namespace fuseline
