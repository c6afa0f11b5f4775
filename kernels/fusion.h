// Decides which nodes share a kernel.

#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "graph/infer.h"
#include "kernels/expression.h"

namespace fuseline {

// At most one anchor, with the elementwise nodes and views that run in its loads and its stores.
// Its domain is the anchor's result, which the epilogue knows as the loop's result 0.
struct FusedKernel {
  std::optional<ValueId> anchor;
  std::vector<Expression> operands;  // Of the anchor, each over its own shape.
  int64_t count = 0;                 // Of the domain.
  bool constant = false;  // It reads only constants and has one store, so it can run once, at load.
  Epilogue epilogue;
  std::vector<ValueId> nodes;
  // A store, and a buffer that it was asked to take over and can overwrite as it goes.
  std::vector<std::pair<BufferId, BufferId>> in_place;
};

struct Fusion {
  std::vector<FusedKernel> kernels;  // In an order in which they can run.
  std::vector<bool> constant;        // For each value: does it follow from constants alone?
  // The buffer of each output. That of a constant is a copy, numbered on from the graph's values.
  std::vector<BufferId> outputs;
};

// The most that an elementwise kernel may hold. An epilogue gets a quarter, since main loops unroll
// it and have few registers to spare.
struct FusionBudget {
  int terms = 512;
  int accesses = 32;
};

// Leaves out the nodes that no output needs, and those with nothing to compute.
Fusion Fuse(const Graph& graph, const ValueTypes& types, const FusionBudget& budget);

}  // namespace fuseline
