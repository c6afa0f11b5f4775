// A plan: all that a device must do to run one graph on inputs of given types, as plain data.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/graph.h"
#include "graph/infer.h"
#include "kernels/target.h"

namespace fuseline {

// The kernel's parameters are the arena, then each of `residents`, then `arguments` as one struct.
// The grid is (groups * group_size, 1, requests in the stack).
struct Launch {
  std::string kernel;
  // Holds no sizes, so that plans for many shapes share a program. In a plan, equal ones are one.
  std::shared_ptr<const std::string> source;
  std::string options;         // For the compiler, beside the device's own.
  std::vector<int> residents;  // Indices into Plan::residents.
  std::vector<uint32_t> arguments;
  int64_t groups = 0;
  int group_size = 0;

  std::vector<ValueId> nodes;  // With `detail`, for people: what it computes, and how.
  std::string detail;
};

// A buffer that is filled once and then only read: a constant of the graph, or the result of
// launches that take this buffer as their arena and read earlier residents alone.
struct Resident {
  int64_t bytes = 0;
  std::variant<ValueId, std::vector<Launch>> content;
};

struct Region {
  int64_t offset = 0;
  int64_t bytes = 0;

  int64_t end() const { return offset + bytes; }
};

// Each request has `arena_bytes` of its own, and the requests of a stack lie end to end.
struct Plan {
  std::vector<Resident> residents;
  std::vector<Launch> launches;
  std::vector<Region> inputs;   // In the graph's order, together at the start of the arena.
  std::vector<Region> outputs;  // In the graph's order.
  std::vector<Region> tensors;  // All in the arena. Those with separate lifetimes may overlap.
  int64_t arena_bytes = 0;
};

struct PlanOptions {
  // If positive, tensors never share space, and at least this many unused bytes follow each, where
  // a stray write shows.
  int64_t guard_bytes = 0;
};

// A pure function. Fails with RESOURCE_EXHAUSTED where a valid graph needs a temporary tensor that
// is past the kernels' limit on elements.
absl::StatusOr<Plan> MakePlan(const Graph& graph, const ValueTypes& types, const Target& target,
                              const PlanOptions& options = {});

}  // namespace fuseline
