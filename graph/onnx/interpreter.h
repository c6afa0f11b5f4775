// Walks an ONNX graph's nodes, and adds each one's decomposition to a trace.

#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "graph/onnx/trace.h"
#include "onnx/onnx_pb.h"

namespace fuseline::onnx_import {

// The operators in the graph that cannot be traced at this opset, quoted and sorted.
std::vector<std::string> UnsupportedOperators(const onnx::GraphProto& graph, int opset);

// Throws unless each node, which must be supported, has the inputs, outputs and attributes that its
// schema asks for. ONNX's checker may have judged it by another opset, or before it was inlined.
void VerifyNodes(const onnx::GraphProto& graph, int opset);

using Scope = absl::flat_hash_map<std::string, Var>;

// Adds every node's outputs to the scope. Throws a Refusal that names the node at fault.
void Interpret(const onnx::GraphProto& graph, int opset, Trace& trace, Scope& scope);

Var Lookup(const Scope& scope, const std::string& name);

}  // namespace fuseline::onnx_import
