#include "tests/support/reference.h"

#include <map>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "tests/support/reference/operators.h"
#include "tests/support/tensors.h"

namespace fuseline::test {
namespace {

Array Reshape(const v1::Reshape& op, const Array& x) {
  Shape shape(op.shape().begin(), op.shape().end());
  for (size_t axis = 0; axis < std::min(shape.size(), x.shape.size()); ++axis) {
    if (shape[axis] == 0) shape[axis] = x.shape[axis];
  }
  if (auto* rest = std::ranges::find(shape, -1); rest != shape.end()) {
    *rest = 1;
    *rest = Product(x.shape) / Product(shape);
  }
  return {x.element, shape, x.elements};
}

Array Transpose(const v1::Transpose& op, const Array& x) {
  Shape axes;
  for (int i = 0; i < x.rank(); ++i) {
    axes.push_back(((op.perm().empty() ? -1 - i : op.perm(i)) + x.rank()) % x.rank());
  }
  return Permute(x, axes);
}

// A single operation, as the graph that it stands for.
v1::Graph GraphOf(const v1::ExecuteRequest& request) {
  v1::Graph graph;
  v1::Node& node = *graph.add_nodes() = request.operation();
  for (const v1::Tensor& input : request.inputs()) {
    const std::string name =
        input.name().empty() ? std::to_string(graph.inputs_size()) : input.name();
    graph.add_inputs()->set_name(name);
    if (request.operation().inputs().empty()) node.add_inputs(name);
  }
  graph.add_outputs(node.name());
  return graph;
}

// Evaluates every node, whatever their order, once its operands are known.
void EvaluateNodes(const v1::Graph& graph, int64_t samples, std::map<std::string, Array>& values) {
  const auto known = [&](const std::string& name) { return values.contains(name); };
  for (size_t before = 0; std::exchange(before, values.size()) != values.size();) {
    for (const v1::Node& node : graph.nodes()) {
      if (known(node.name()) || !std::ranges::all_of(node.inputs(), known)) continue;
      reference::Operands operands;
      for (const std::string& name : node.inputs()) operands.push_back(&values.at(name));
      values[node.name()] = Evaluate(node, operands, samples);
    }
  }
}

}  // namespace

std::vector<Array> Reference(const v1::ExecuteRequest& request, int64_t samples) {
  CHECK(!request.has_graph_id());
  const v1::Graph graph = request.has_graph() ? request.graph() : GraphOf(request);
  std::map<std::string, Array> values;
  for (int i = 0; const v1::Tensor& input : request.inputs()) {
    values[input.name().empty() ? graph.inputs(i++).name() : input.name()] = Evaluate(input);
  }
  for (const v1::Tensor& constant : graph.constants()) values[constant.name()] = Evaluate(constant);
  EvaluateNodes(graph, samples, values);

  std::vector<Array> outputs;
  for (const std::string& name : graph.outputs()) {
    Array& output = outputs.emplace_back(values.at(name));
    if (!output.Is(TypeClass::kFloat)) continue;
    for (Interval& x : output.elements) x = Encode(output.element, x);
  }
  return outputs;
}

Array Evaluate(const v1::Tensor& tensor) {
  const TensorType type = TypeOf(tensor);
  const std::vector<double> values = ValuesOf(tensor);
  const bool unrounded = tensor.data().empty() && type.element.type_class() == TypeClass::kFloat;
  return Tabulate(type.element, type.shape, [&](int64_t i) {
    const Interval value = Interval::Exactly(values[i]);
    return unrounded ? Encode(type.element, value) : value;
  });
}

Array Evaluate(const v1::Node& node, const std::vector<const Array*>& operands, int64_t samples) {
  const Array& x = *operands[0];
  switch (node.op_case()) {
    case v1::Node::kAdd:
      return reference::Add(x, *operands[1]);
    case v1::Node::kSub:
      return reference::Sub(x, *operands[1]);
    case v1::Node::kMul:
      return reference::Mul(x, *operands[1]);
    case v1::Node::kClamp:
      return reference::Clamp(node.clamp(), x);
    case v1::Node::kRelu:
      return reference::Relu(x);
    case v1::Node::kSigmoid:
      return reference::Sigmoid(x);
    case v1::Node::kTanh:
      return reference::Tanh(x);
    case v1::Node::kCast:
      return reference::Cast(node.cast(), x);
    case v1::Node::kGemm:
      return reference::Gemm(node.gemm(), operands, samples);
    case v1::Node::kMatmul:
      return reference::MatMul(node.matmul(), operands, samples);
    case v1::Node::kConv2D:
      return reference::Conv2d(node.conv2d(), operands, samples);
    case v1::Node::kLocallyConnected:
      return reference::LocallyConnected(node.locally_connected(), operands, samples);
    case v1::Node::kReduce:
      return reference::Reduce(node.reduce(), x);
    case v1::Node::kPool2D:
      return reference::Pool2d(node.pool2d(), x);
    case v1::Node::kResize:
      return reference::Resize(node.resize(), x);
    case v1::Node::kSoftmax:
      return reference::Softmax(node.softmax(), x);
    case v1::Node::kReshape:
      return Reshape(node.reshape(), x);
    case v1::Node::kTranspose:
      return Transpose(node.transpose(), x);
    default:
      LOG(FATAL) << "the reference has no operator " << node.op_case();
  }
}

}  // namespace fuseline::test
