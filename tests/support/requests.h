// Short ways to write requests. Attributes are protobuf text, and a mistake in them aborts.

#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "fuseline/v1/service.pb.h"
#include "graph/tensor.h"

namespace fuseline::test {

// Operation("conv2d stride: [2, 2] groups: 4", {x, weights})
v1::ExecuteRequest Operation(std::string_view op, std::vector<v1::Tensor> operands);

// ParseNode("y = conv2d(x, weights) stride: [2, 2] groups: 4")
v1::Node ParseNode(std::string_view text);

using NamedTensors = std::vector<std::pair<std::string, v1::Tensor>>;

struct GraphSpec {
  NamedTensors inputs;
  NamedTensors constants;
  std::vector<std::string> nodes;    // As ParseNode reads them.
  std::vector<std::string> outputs;  // The last node by default.
};

// A request that carries its graph, whose inputs are declared with any size on axis 0.
v1::ExecuteRequest GraphRequest(GraphSpec spec);

// An operation as a graph in which every operand after the first is a constant.
v1::ExecuteRequest WithConstantWeights(const v1::ExecuteRequest& operation);

// The attributes of a cast to `element`.
std::string CastTo(ElementType element);

// The request on one line, with the elements of small tensors only.
std::string Summarize(const v1::ExecuteRequest& request);

}  // namespace fuseline::test
