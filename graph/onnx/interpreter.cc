#include "graph/onnx/interpreter.h"

#include <algorithm>
#include <set>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"
#include "graph/onnx/node.h"
#include "graph/onnx/tensors.h"
#include "onnx/defs/function.h"
#include "onnx/defs/schema.h"

namespace fuseline::onnx_import {
namespace {

constexpr int kFirstOpset = 7;

Decomposition FindDecomposition(std::string_view op) {
  static const absl::NoDestructor<Decompositions> kAll([] {
    Decompositions all;
    for (const auto part :
         {Activations, Indexing, LinearAlgebra, Reductions, Resizing, Shapes, Windows})
      all.merge(part());
    return all;
  }());
  const auto found = kAll->find(op);
  return found == kAll->end() ? nullptr : found->second;
}

// Null for a node that is not supported.
const onnx::OpSchema* FindSchema(const onnx::NodeProto& node, int opset) {
  if (!node.domain().empty() && node.domain() != "ai.onnx") return nullptr;
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset);
  if (schema == nullptr) return nullptr;
  if (opset < kFirstOpset && schema != onnx::OpSchemaRegistry::Schema(node.op_type(), kFirstOpset))
    return nullptr;
  const bool has_body = schema->HasFunction() || schema->HasContextDependentFunction();
  return has_body || FindDecomposition(node.op_type()) != nullptr ? schema : nullptr;
}

// The nodes that ONNX itself defines an operator by, and their opset.
std::pair<onnx::GraphProto, int> FunctionBody(const onnx::NodeProto& node,
                                              const onnx::OpSchema& schema, const Scope& scope) {
  onnx::FunctionProto function;
  if (schema.HasFunction()) {
    function = *schema.GetFunction(schema.function_opset_versions().back());
  } else {
    std::vector<onnx::TypeProto> types(node.input_size());
    for (int i = 0; i < node.input_size(); ++i) {
      if (node.input(i).empty()) continue;
      const Var input = Lookup(scope, node.input(i));
      onnx::TypeProto::Tensor& type = *types[i].mutable_tensor_type();
      type.set_elem_type(ToOnnxType(input.dtype()));
      for (const int64_t size : input.shape()) type.mutable_shape()->add_dim()->set_dim_value(size);
    }
    if (!schema.BuildContextDependentFunction(
            onnx::FunctionBodyBuildContextImpl(node, types), function,
            schema.context_dependent_function_opset_versions().back())) {
      Refuse(Reason::kBadAttribute, "is not defined for these attributes and types");
    }
  }
  const auto own =
      std::ranges::find(function.opset_import(), "", &onnx::OperatorSetIdProto::domain);
  onnx::GraphProto body;
  onnx::FunctionExpandHelper(node, function, body, absl::StrCat("#", scope.size()));
  return {body, own == function.opset_import().end() ? schema.since_version() : own->version()};
}

using Nodes = std::vector<const onnx::NodeProto*>;

// How a graph's values are used, so that no pattern has to search it.
struct Uses {
  explicit Uses(const onnx::GraphProto& graph) {
    for (const onnx::NodeProto& node : graph.node()) {
      for (const std::string& input : node.input()) readers[input].push_back(&node);
      if (node.op_type() == "MatMul") products[node.input(0)].push_back(&node);
    }
    for (const onnx::ValueInfoProto& output : graph.output()) outputs.insert(output.name());
  }

  absl::flat_hash_map<std::string_view, Nodes> readers;
  absl::flat_hash_map<std::string_view, Nodes> products;  // By their left operand.
  absl::flat_hash_set<std::string_view> outputs;
};

// A product's bias, and the name of their sum.
struct Biased {
  Var bias;
  std::string name;
};

// Only where nothing but that addition reads the product, which has this many columns.
std::optional<Biased> FindBias(const Uses& uses, const std::string& product, int64_t columns,
                               const Scope& scope) {
  const auto readers = uses.readers.find(product);
  if (readers == uses.readers.end() || readers->second.size() != 1 ||
      uses.outputs.contains(product)) {
    return std::nullopt;
  }
  const onnx::NodeProto& add = *readers->second[0];
  if (add.op_type() != "Add") return std::nullopt;
  const auto bias = scope.find(add.input(add.input(0) == product ? 1 : 0));
  if (bias == scope.end() || !bias->second.is_float() || bias->second.shape() != Shape{columns} ||
      !bias->second.trace->IsConstant(bias->second)) {
    return std::nullopt;
  }
  return Biased{bias->second, add.output(0)};
}

// Attention projects one input three times. As one product, with its weights joined at load, that
// is one launch and fills a device better. Its biases join it too: once it is sliced they could
// only be added at each of attention's loads.
void JoinProjections(const Uses& uses, const onnx::NodeProto& first, Scope& scope) {
  const Nodes& siblings = uses.products.at(first.input(0));
  if (siblings.size() != 3) return;
  std::vector<Var> weights;
  for (const onnx::NodeProto* node : siblings) {
    const auto found = scope.find(node->input(1));
    if (found == scope.end()) return;
    const Var w = found->second;
    if (w.rank() != 2 || !w.trace->IsConstant(w) ||
        (!weights.empty() && w.size(0) != weights[0].size(0)))
      return;
    weights.push_back(w);
  }
  std::vector<Var> biases;
  std::vector<std::string> sums;
  for (int i = 0; i < 3; ++i) {
    const auto found = FindBias(uses, siblings[i]->output(0), weights[i].size(1), scope);
    if (!found) break;
    biases.push_back(found->bias);
    sums.push_back(found->name);
  }
  const Var x = Lookup(scope, first.input(0));
  const Var joined = Joined(weights, 1);
  const bool biased = sums.size() == 3;
  const Var all =
      biased ? AddProduct(Gemm{}, {x, joined, Joined(biases, 0)}) : Multiplied(x, joined);
  for (int64_t start = 0, i = 0; i < 3; start += weights[i++].size(1)) {
    const Var part = Sliced(all, -1, start, weights[i].size(1));
    scope[siblings[i]->output(0)] = part;  // If biased, only its addition would read this.
    if (biased) scope[sums[i]] = part;
  }
}

// The results of the Concat nodes so far, by their axis and their inputs.
using Concats = absl::flat_hash_map<std::pair<int64_t, std::vector<std::string_view>>, std::string>;

// A dense network joins an ever longer list of tensors, and each part takes a launch. This gives
// the node as an earlier one's result joined with the last part alone, if there is such a node.
std::optional<onnx::NodeProto> ContinuedConcat(const onnx::NodeProto& node, Concats& concats) {
  if (node.op_type() != "Concat" || node.attribute_size() != 1) return std::nullopt;
  Concats::key_type key = {node.attribute(0).i(), {node.input().begin(), node.input().end()}};
  concats.try_emplace(key, node.output(0));
  key.second.pop_back();
  const auto earlier = concats.find(key);
  if (node.input_size() < 3 || earlier == concats.end()) return std::nullopt;
  onnx::NodeProto continued = node;
  continued.mutable_input()->DeleteSubrange(1, node.input_size() - 2);
  continued.set_input(0, earlier->second);
  return continued;
}

// NOLINTNEXTLINE(misc-no-recursion): the bodies are ONNX's own, and nest only a little.
void InterpretNode(const onnx::NodeProto& node, int opset, Trace& trace, Scope& scope) {
  const onnx::OpSchema* schema = FindSchema(node, opset);
  if (schema == nullptr)
    Refuse(Reason::kUnknownOperator, "needs ", Quote(node.op_type()), ", which is not supported");
  const Decomposition decompose = FindDecomposition(node.op_type());
  if (decompose == nullptr) {
    const auto [body, body_opset] = FunctionBody(node, *schema, scope);
    for (const onnx::NodeProto& inner : body.node()) InterpretNode(inner, body_opset, trace, scope);
    return;
  }
  std::vector<std::optional<Var>> inputs;
  for (const std::string& name : node.input()) {
    inputs.push_back(name.empty() ? std::nullopt : std::optional(Lookup(scope, name)));
  }
  OnnxNode view(node, *schema, trace, std::move(inputs));
  const Results results = decompose(view);
  view.RefuseUnreadAttributes();
  for (int i = 0; i < node.output_size(); ++i) {
    if (!node.output(i).empty()) scope[node.output(i)] = results.at(i);
  }
}

}  // namespace

Var Lookup(const Scope& scope, const std::string& name) {
  const auto found = scope.find(name);
  if (found == scope.end()) Refuse(Reason::kBadGraph, "nothing gives the value ", Quote(name));
  return found->second;
}

std::vector<std::string> UnsupportedOperators(const onnx::GraphProto& graph, int opset) {
  std::set<std::string> names;
  for (const onnx::NodeProto& node : graph.node()) {
    if (FindSchema(node, opset) != nullptr) continue;
    names.insert(
        Quote(node.domain().empty() ? node.op_type() : node.domain() + "." + node.op_type()));
  }
  return {names.begin(), names.end()};
}

void VerifyNodes(const onnx::GraphProto& graph, int opset) {
  for (const onnx::NodeProto& node : graph.node()) FindSchema(node, opset)->Verify(node);
}

void Interpret(const onnx::GraphProto& graph, int opset, Trace& trace, Scope& scope) {
  const Uses uses(graph);
  Concats concats;
  for (const onnx::NodeProto& node : graph.node()) {
    const std::string& name = node.name().empty() ? node.output(0) : node.name();
    trace.SetName(name);
    try {
      if (node.op_type() == "MatMul" && !scope.contains(node.output(0)))
        JoinProjections(uses, node, scope);
      if (scope.contains(node.output(0))) continue;
      const std::optional<onnx::NodeProto> continued = ContinuedConcat(node, concats);
      InterpretNode(continued ? *continued : node, opset, trace, scope);
    } catch (const Refusal& refusal) {
      throw Refusal(AtNode(refusal.status, node.op_type(), name));
    }
  }
}

}  // namespace fuseline::onnx_import
