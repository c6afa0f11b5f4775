// A plan in the making: its buffers and launches, before anything has an address.

#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "kernels/expression.h"
#include "kernels/plan.h"
#include "kernels/target.h"

namespace fuseline {

// Kernels take offsets into the arena as 32-bit counts of this unit: a GPU's cache line.
inline constexpr int64_t kArenaUnit = 128;

struct Buffer {
  int64_t bytes = 0;
  bool resident = false;  // Otherwise it is in the arena.
};

struct Step {
  Launch launch;                    // Its argument 0 awaits the arena's size.
  std::vector<BufferId> residents;  // In the order of the kernel's parameters.
  // The buffers in the arena that it reads or writes, each with the argument for its offset.
  std::vector<std::pair<BufferId, int>> offsets;
  std::vector<BufferId> writes;
  std::vector<std::pair<BufferId, BufferId>> in_place;  // As in FusedKernel.
};

struct Draft {
  Target target;
  std::vector<Buffer> buffers;  // By BufferId.
  std::vector<Step> steps;
  absl::flat_hash_map<std::string_view, std::shared_ptr<const std::string>> sources;
  bool folding = false;    // The steps now being added run at load, so their buffers are resident.
  bool backwards = false;  // Whether the last matrix loop on tensor cores began with its last tile.
  absl::Status status;     // The first thing that went past a limit.

  BufferId AddBuffer(int64_t bytes, bool resident = false) {
    buffers.push_back({bytes, resident || folding});
    return static_cast<BufferId>(buffers.size()) - 1;
  }
};

}  // namespace fuseline
