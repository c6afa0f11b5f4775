#include "graph/builder.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/status/status_macros.h"
#include "graph/failure.h"
#include "graph/limits.h"

namespace fuseline {
namespace {

absl::Status CheckArity(const Operator& op, int count) {
  const auto [least, most] = std::visit([](const auto& each) { return each.arity(); }, op);
  if (count >= least && count <= most) return absl::OkStatus();
  return Invalid(Reason::kOperandCount, "takes ", least,
                 least < most ? absl::StrCat(" to ", most) : "",
                 most == 1 ? " operand" : " operands", ", but has ", count);
}

}  // namespace

void GraphBuilder::AddInput(std::string_view name, TensorType declared) {
  parts_.push_back({{std::string(name), Input{std::move(declared)}}, {}});
}

void GraphBuilder::AddConstant(std::string_view name, Tensor tensor) {
  parts_.push_back(
      {{std::string(name), Constant{std::make_shared<Tensor>(std::move(tensor))}}, {}});
}

void GraphBuilder::AddNode(std::string_view name, Operator op,
                           std::vector<std::string_view> operands) {
  parts_.push_back({{std::string(name), Node{std::move(op), {}}}, std::move(operands)});
}

absl::StatusOr<GraphBuilder::Names> GraphBuilder::IndexNames() const {
  Names names;
  for (const Part& part : parts_) {
    const std::string& name = part.value.name;
    if (name.empty()) {
      return Invalid(Reason::kBadGraph, "every input, constant and node needs a name");
    }
    if (!names.emplace(name, names.size()).second) {
      return Invalid(Reason::kBadGraph, "two values are named ", Quote(name));
    }
  }
  return names;
}

absl::Status GraphBuilder::ResolveOperands(const Names& names) {
  for (Part& part : parts_) {
    auto* node = std::get_if<Node>(&part.value.source);
    if (node == nullptr) continue;
    absl::Status status = CheckArity(node->op, static_cast<int>(part.operands.size()));
    for (size_t i = 0; status.ok() && i < part.operands.size(); ++i) {
      if (const auto found = names.find(part.operands[i]); found != names.end()) {
        node->operands.push_back(found->second);
      } else {
        status = Invalid(Reason::kBadGraph, "operand ", Quote(part.operands[i]),
                         " is not an input, a constant or a node");
      }
    }
    if (!status.ok()) return AtNode(status, NameOf(node->op), part.value.name);
  }
  return absl::OkStatus();
}

// Depth first, so an order that is already valid stays. The stack is explicit because the caller
// chooses the depth.
absl::StatusOr<std::vector<int>> GraphBuilder::SortParts() const {
  enum class Mark : uint8_t { kNew, kOpen, kDone };
  std::vector<Mark> marks(parts_.size(), Mark::kNew);
  std::vector<int> order;
  std::vector<std::pair<int, size_t>> stack;  // A part, and how many operands it has visited.
  for (int root = 0; std::cmp_less(root, parts_.size()); ++root) {
    if (marks[root] == Mark::kNew) stack.emplace_back(root, 0);
    while (!stack.empty()) {
      auto& [part, visited] = stack.back();
      marks[part] = Mark::kOpen;
      const Value& value = parts_[part].value;
      if (value.node() == nullptr || visited == value.node()->operands.size()) {
        marks[part] = Mark::kDone;
        order.push_back(part);
        stack.pop_back();
        continue;
      }
      const int operand = value.node()->operands[visited++];
      if (marks[operand] == Mark::kOpen) {
        return AtNode(Invalid(Reason::kBadGraph, "depends on itself through ",
                              Quote(parts_[operand].value.name)),
                      NameOf(value.node()->op), value.name);
      }
      if (marks[operand] == Mark::kNew) stack.emplace_back(operand, 0);
    }
  }
  return order;
}

absl::StatusOr<Graph> GraphBuilder::Build(std::string id) && {
  if (const size_t size = std::max(parts_.size(), outputs_.size()); size > kMaxValues) {
    return Invalid(Reason::kTooLarge, "the graph has ", size, " values, but the limit is ",
                   kMaxValues);
  }
  if (outputs_.empty()) return Invalid(Reason::kBadGraph, "the graph names no outputs");
  ASSIGN_OR_RETURN(const Names names, IndexNames());
  RETURN_IF_ERROR(ResolveOperands(names));
  ASSIGN_OR_RETURN(const std::vector<int> order, SortParts());

  std::vector<ValueId> ids(parts_.size());
  for (ValueId value = 0; const int part : order) ids[part] = value++;
  Graph graph = {.id = std::move(id)};
  for (const std::string_view name : outputs_) {
    const auto found = names.find(name);
    if (found == names.end()) {
      return Invalid(Reason::kBadGraph, "output ", Quote(name),
                     " is not an input, a constant or a node");
    }
    graph.outputs.push_back(ids[found->second]);
  }
  graph.values.resize(parts_.size());
  for (size_t part = 0; part < parts_.size(); ++part) {
    Value& value = graph.values[ids[part]] = std::move(parts_[part].value);
    if (std::holds_alternative<Input>(value.source)) graph.inputs.push_back(ids[part]);
    if (auto* constant = std::get_if<Constant>(&value.source)) {
      constant->key = absl::StrCat(graph.id, "/", part);
    }
    if (auto* node = std::get_if<Node>(&value.source)) {
      for (ValueId& operand : node->operands) operand = ids[operand];
    }
  }
  return graph;
}

}  // namespace fuseline
