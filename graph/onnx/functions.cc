#include "graph/onnx/functions.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <tuple>

#include "graph/onnx/trace.h"
#include "onnx/checker.h"
#include "onnx/inliner/inliner.h"

namespace fuseline::onnx_import {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

constexpr int kMostDepth = 64;
// Beyond the functions' own size. It allows about as many nodes as a graph may have.
constexpr int64_t kMostAddedBytes = 64 << 20;
constexpr int64_t kNodeBytes = 1024;  // Beyond its serialized size.

// An upper bound on the memory that inlining takes.
class Inlining {
 public:
  explicit Inlining(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& function : model.functions()) {
      if (!functions_.emplace(IdOf(function, function.name()), &function).second)
        Refuse(Reason::kBadGraph, "two functions are named ", Quote(function.name()));
      limit_ += static_cast<int64_t>(function.ByteSizeLong());
      std::ranges::for_each(function.attribute_proto(), [&](const auto& each) { Note(each); });
    }
    NoteArguments(model.graph().node());
    for (const onnx::FunctionProto& function : model.functions()) NoteArguments(function.node());
  }

  void Check(const Nodes& nodes) {
    int64_t bytes = 0;
    for (const onnx::NodeProto& node : nodes) Add(BytesOfCall(node, 0), bytes);
  }

 private:
  using Id = std::tuple<std::string_view, std::string_view, std::string_view>;

  template <typename Message>
  static Id IdOf(const Message& message, std::string_view name) {
    return {message.domain() == "ai.onnx" ? std::string_view() : message.domain(), name,
            message.overload()};
  }

  const onnx::FunctionProto* Callee(const onnx::NodeProto& node) const {
    const auto found = functions_.find(IdOf(node, node.op_type()));
    return found == functions_.end() ? nullptr : found->second;
  }

  static bool HoldsGraph(const onnx::AttributeProto& attribute) {
    return attribute.has_g() || attribute.graphs_size() > 0;
  }

  void Note(const onnx::AttributeProto& argument) {
    largest_argument_ = std::max<int64_t>(largest_argument_, argument.ByteSizeLong());
    if (!HoldsGraph(argument)) return;
    Refuse(Reason::kUnknownOperator, "control flow is not supported, but the attribute ",
           Quote(argument.name()), " is a graph");
  }

  // A call's names and attributes are copied to each place where the function uses them.
  void NoteArguments(const Nodes& nodes) {
    for (const onnx::NodeProto& node : nodes) {
      const bool calls = Callee(node) != nullptr;
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (calls || HoldsGraph(attribute)) Note(attribute);
      }
      if (!calls) continue;
      for (const auto* names : {&node.input(), &node.output()}) {
        for (const std::string& name : *names)
          longest_name_ = std::max(longest_name_, std::ssize(name));
      }
    }
  }

  void Add(int64_t more, int64_t& bytes) const {
    if (more > limit_ - bytes)
      Refuse(Reason::kTooLarge, "the model's functions expand to more than ", limit_, " bytes");
    bytes += more;
  }

  // Zero for a node that is no call.
  // NOLINTNEXTLINE(misc-no-recursion)
  int64_t BytesOfCall(const onnx::NodeProto& call, int depth) {
    const onnx::FunctionProto* function = Callee(call);
    if (function == nullptr) return 0;
    if (depth == kMostDepth) {
      Refuse(Reason::kBadGraph, "function ", Quote(function->name()),
             " calls itself, or lies more than ", kMostDepth, " calls deep");
    }
    if (const auto known = bytes_.find({function, depth}); known != bytes_.end())
      return known->second;
    auto bytes = static_cast<int64_t>(function->ByteSizeLong());
    for (const onnx::NodeProto& node : function->node()) {
      const int64_t references =
          std::ranges::count_if(node.attribute(), &onnx::AttributeProto::has_ref_attr_name);
      Add(kNodeBytes + Product({node.input_size() + node.output_size(), longest_name_}), bytes);
      Add(Product({references, largest_argument_}), bytes);
      Add(BytesOfCall(node, depth + 1), bytes);
    }
    return bytes_[{function, depth}] = bytes;
  }

  std::map<Id, const onnx::FunctionProto*> functions_;
  std::map<std::pair<const onnx::FunctionProto*, int>, int64_t> bytes_;  // By depth too.
  int64_t limit_ = kMostAddedBytes;
  int64_t largest_argument_ = 0;
  int64_t longest_name_ = 0;
};

}  // namespace

void InlineFunctions(onnx::ModelProto& model) {
  if (model.functions().empty()) return;
  Inlining(model).Check(model.graph().node());
  onnx::checker::check_function_call_cycles(model);
  onnx::inliner::InlineLocalFunctions(model);
}

}  // namespace fuseline::onnx_import
