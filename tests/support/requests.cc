#include "tests/support/requests.h"

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/text_format.h"
#include "tests/support/tensors.h"

namespace fuseline::test {
namespace {

using google::protobuf::TextFormat;

v1::Node ParseOperator(std::string_view op, std::string_view attributes) {
  v1::Node node;
  CHECK(TextFormat::ParseFromString(absl::StrCat(op, " {", attributes, "}"), &node)) << attributes;
  return node;
}

void SummarizeNode(std::string* out, const v1::Node& node) {
  const auto* op = v1::Node::descriptor()->FindFieldByNumber(node.op_case());
  TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  std::string attributes;
  CHECK(printer.PrintToString(v1::Node::GetReflection()->GetMessage(node, op), &attributes));
  absl::StrAppend(out, node.name(), node.name().empty() ? "" : " = ", op->name(), "(",
                  absl::StrJoin(node.inputs(), ", "), ") ", attributes);
}

void SummarizeTensor(std::string* out, const v1::Tensor& tensor) {
  const TensorType type = TypeOf(tensor);
  absl::StrAppend(out, tensor.name(), tensor.name().empty() ? "" : " ", type.ToString());
  if (type.count() <= 8) absl::StrAppend(out, "{", absl::StrJoin(ValuesOf(tensor), ","), "}");
}

}  // namespace

v1::ExecuteRequest Operation(std::string_view op, std::vector<v1::Tensor> operands) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(op, absl::MaxSplits(' ', 1));
  v1::ExecuteRequest request;
  *request.mutable_operation() = ParseOperator(parts.first, parts.second);
  for (v1::Tensor& operand : operands) *request.add_inputs() = std::move(operand);
  return request;
}

v1::Node ParseNode(std::string_view text) {
  const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(text, ')');
  const std::vector<std::string_view> words =
      absl::StrSplit(parts.first, absl::ByAnyChar(" =(,"), absl::SkipEmpty());
  CHECK_GE(words.size(), 2U) << text;
  v1::Node node = ParseOperator(words[1], parts.second);
  node.set_name(words[0]);
  for (size_t i = 2; i < words.size(); ++i) node.add_inputs(words[i]);
  return node;
}

v1::ExecuteRequest GraphRequest(GraphSpec spec) {
  v1::ExecuteRequest request;
  v1::Graph& graph = *request.mutable_graph();
  for (auto& [name, tensor] : spec.inputs) {
    TensorType type = TypeOf(tensor);
    if (type.rank() > 0) type.shape[0] = kAnySize;
    (*graph.add_inputs() = Declared(type.element, type.shape)).set_name(name);
    (*request.add_inputs() = std::move(tensor)).set_name(name);
  }
  for (auto& [name, tensor] : spec.constants) {
    (*graph.add_constants() = std::move(tensor)).set_name(name);
  }
  for (const std::string& node : spec.nodes) *graph.add_nodes() = ParseNode(node);
  for (const std::string& output : spec.outputs) graph.add_outputs(output);
  if (spec.outputs.empty()) graph.add_outputs(graph.nodes().rbegin()->name());
  return request;
}

v1::ExecuteRequest WithConstantWeights(const v1::ExecuteRequest& operation) {
  v1::Node node = operation.operation();
  node.set_name("y");
  GraphSpec spec = {.outputs = {"y"}};
  for (const v1::Tensor& operand : operation.inputs()) {
    node.add_inputs(absl::StrCat("x", node.inputs_size()));
    (spec.inputs.empty() ? spec.inputs : spec.constants)
        .emplace_back(*node.inputs().rbegin(), operand);
  }
  v1::ExecuteRequest request = GraphRequest(std::move(spec));
  *request.mutable_graph()->add_nodes() = std::move(node);
  return request;
}

std::string CastTo(ElementType element) {
  return absl::StrCat("to: ", Traits(element.dtype).name, " scale: ", element.scale,
                      " zero_point: ", element.zero_point,
                      " fraction_bits: ", element.fraction_bits);
}

std::string Summarize(const v1::ExecuteRequest& request) {
  std::string text = absl::StrJoin(request.inputs(), ", ", SummarizeTensor) + " | ";
  if (request.has_operation()) {
    SummarizeNode(&text, request.operation());
    return text;
  }
  const v1::Graph& graph = request.graph();
  return absl::StrCat(text, absl::StrJoin(graph.constants(), ", ", SummarizeTensor), " | ",
                      absl::StrJoin(graph.nodes(), "; ", SummarizeNode), "-> ",
                      absl::StrJoin(graph.outputs(), ", "));
}

}  // namespace fuseline::test
