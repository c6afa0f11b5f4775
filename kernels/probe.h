// A small product with a known answer. The tensor-core loops rest on behaviour that the driver
// does not document, so a worker runs this before it trusts one.

#pragma once

#include <memory>

#include "graph/graph.h"

namespace fuseline {

struct Probe {
  std::shared_ptr<const Graph> graph;  // With no inputs, and one output.
  Tensor expected;
};

Probe MakeMatrixProbe();

}  // namespace fuseline
