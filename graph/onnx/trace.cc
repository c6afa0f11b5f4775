#include "graph/onnx/trace.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "graph/infer.h"
#include "graph/limits.h"
#include "graph/onnx/evaluate.h"

namespace fuseline::onnx_import {
namespace {

// Enough for any shape, and for the indices and masks that models compute from shapes.
constexpr int64_t kMostKnownElements = 1 << 20;
// For a whole trace. Small values are free, since the limit on values bounds them.
constexpr int64_t kMostSpentElements = 1 << 22;
constexpr int64_t kFreeElements = 64;

// Most of a trace's values are left out of its graph.
constexpr size_t kMostTracedValues = size_t{4} * kMaxValues;

template <typename T>
T OrRefuse(absl::StatusOr<T> result) {
  if (!result.ok()) throw Refusal(result.status());
  return *std::move(result);
}

[[noreturn]] void RefuseSize() {
  Refuse(Reason::kTooLarge, "the model becomes a graph past the limit of ", kMaxValues, " values");
}

// Each part of a concatenation takes a launch, as a node may.
size_t SizeOf(const Graph& graph) {
  size_t size = graph.values.size();
  for (const Value& value : graph.values) {
    if (value.node() != nullptr && std::holds_alternative<Concat>(value.node()->op))
      size += value.node()->operands.size();
  }
  return std::max(size, graph.outputs.size());
}

Shape ToChannelsFirst() { return {0, 3, 1, 2}; }
Shape ToChannelsLast() { return {0, 2, 3, 1}; }

bool IsChannelsFirst(Var x) {
  const auto* transpose = x.MadeBy<Transpose>();
  return transpose != nullptr && transpose->perm == ToChannelsFirst();
}

// Restates an operator for images whose channels are last, if its result is such an image too.
bool MoveAxes(Operator& op, absl::Span<const Var> operands) {
  const auto move = [](auto& axis) { axis = ToChannelsFirst()[axis]; };
  if (auto* concat = std::get_if<Concat>(&op)) return move(concat->axis), true;
  if (auto* slice = std::get_if<Slice>(&op)) return move(slice->axis), true;
  if (auto* gather = std::get_if<Gather>(&op)) {
    return move(gather->axis), !gather->by_element && operands[1].rank() == 1;
  }
  if (auto* reduce = std::get_if<Reduce>(&op)) {
    std::ranges::for_each(reduce->axes, move);
    return reduce->keep_dims && !reduce->finds_position();
  }
  return FusionClassOf(op) == FusionClass::kElementwise;
}

}  // namespace

const TensorType& Var::type() const { return trace->facts_[id].type; }

const Node* Var::node() const { return trace->values_[id].node(); }

int Var::Axis(int64_t axis) const {
  return OrRefuse(ResolveAxis(axis, {trace->values_[id].name, &type()}));
}

bool Var::MadeBy(std::string_view elementwise) const {
  const auto* op = MadeBy<Elementwise>();
  return op != nullptr && op->name() == elementwise;
}

Var Trace::Append(decltype(Value::source) source, Facts facts) {
  if (const absl::Status status = CheckTensorType(facts.type); !status.ok()) throw Refusal(status);
  if (values_.size() == kMostTracedValues) RefuseSize();
  values_.push_back({name_, std::move(source)});
  facts_.push_back(std::move(facts));
  return {this, static_cast<ValueId>(values_.size()) - 1};
}

Var Trace::AddInput(const TensorType& type, absl::Cord data) {
  const Var input = Append(Input{type}, {type});
  inputs_.push_back(input.id);
  input_data_.push_back(std::move(data));
  return input;
}

Var Trace::AddConstant(Constant constant) {
  const TensorType type = constant.tensor->type;
  return Append(std::move(constant), {type, /*constant=*/true});
}

Var Trace::AddConstant(Tensor tensor) {
  std::string key = "=" + tensor.data;
  return AddConstant(Constant{std::make_shared<Tensor>(std::move(tensor)), std::move(key)});
}

Var Trace::AddAsGiven(Operator op, absl::Span<const Var> operands) {
  Node node = {std::move(op)};
  std::vector<Operand> described;
  bool constant = true;
  for (const Var& x : operands) {
    node.operands.push_back(x.id);
    described.push_back({values_[x.id].name, &x.type()});
    constant = constant && IsConstant(x);
  }
  TensorType type = OrRefuse(InferNode(node.op, described));
  // Nothing computes an empty tensor, and as a constant it needs no operands.
  if (type.count() == 0) return AddConstant(Tensor{std::move(type)});
  return Append(std::move(node), {std::move(type), constant});
}

Var Trace::AddTranspose(Shape perm, Var x) {
  if (const auto* earlier = x.MadeBy<Transpose>()) {
    for (int64_t& axis : perm) axis = earlier->perm[axis];
    x = x.operand(0);
  }
  return std::ranges::is_sorted(perm) ? x : AddAsGiven(Transpose{std::move(perm)}, {x});
}

std::optional<Var> Trace::AddInChannelsLast(Operator op, std::vector<Var> operands) {
  const auto images =
      absl::MakeSpan(operands).first(std::holds_alternative<Gather>(op) ? 1 : operands.size());
  if (std::ranges::none_of(images, IsChannelsFirst) ||
      std::ranges::max(images, {}, &Var::rank).rank() > 4 || !MoveAxes(op, operands)) {
    return std::nullopt;
  }
  for (Var& x : images) {
    if (x.count() == 1 && x.rank() < 4) continue;
    if (x.rank() < 4) x = AddAsGiven(Expand{Shape(4, 1)}, {x});
    x = AddTranspose(ToChannelsLast(), x);
  }
  return AddTranspose(ToChannelsFirst(), AddAsGiven(std::move(op), operands));
}

Var Trace::Add(Operator op, std::vector<Var> operands) {
  // As given first, so that a message speaks of the model's own shapes.
  const Var plain = AddAsGiven(op, operands);
  if (plain.count() == 0) return plain;
  if (const auto* transpose = std::get_if<Transpose>(&op)) {
    return AddTranspose(transpose->SourceAxes(plain.rank()), operands[0]);
  }
  return AddInChannelsLast(std::move(op), std::move(operands)).value_or(plain);
}

void Trace::AddCheck(Var wrong, std::string message) {
  checks_.emplace_back(wrong, std::move(message));
}

std::vector<double> Trace::Evaluate(ValueId id) {
  const Value& value = values_[id];
  const TensorType& type = facts_[id].type;
  if (const Node* node = value.node()) {
    std::vector<HostTensor> operands;
    for (const ValueId operand : node->operands) {
      operands.push_back({facts_[operand].type.shape, known_.at(operand)});
    }
    std::optional<std::vector<double>> result = EvaluateOnHost(node->op, operands, type);
    if (result) return *std::move(result);
    Refuse(Reason::kUnknownOperator, "a shape depends on ", Quote(value.name), ", but ",
           NameOf(node->op), " cannot compute shapes");
  }
  if (const Tensor* constant = value.constant()) return ToNumbers(type, constant->data);
  const auto input = static_cast<int>(std::ranges::lower_bound(inputs_, id) - inputs_.begin());
  if (std::ssize(input_data_[input]) != type.bytes()) {
    Refuse(Reason::kBadInput, "input ", Quote(value.name),
           " decides a shape, so it needs its elements");
  }
  deciding_inputs_.insert(input);
  return ToNumbers(type, input_data_[input].Flatten());
}

void Trace::Spend(int64_t elements) {
  if (elements <= kFreeElements) return;
  if (elements > kMostSpentElements - spent_) {
    Refuse(Reason::kTooLarge, "the model's shapes and tables take more than ", kMostSpentElements,
           " elements to work out");
  }
  spent_ += elements;
}

// A reduction reads all of its operand, and each element of a concatenation searches its parts.
int64_t Trace::CostOf(ValueId id) const {
  const int64_t count = facts_[id].type.count();
  const Node* node = values_[id].node();
  if (node == nullptr) return count;
  if (std::holds_alternative<Reduce>(node->op))
    return std::max(count, facts_[node->operands[0]].type.count());
  return count * CeilDiv(std::ssize(node->operands), 16);
}

std::set<ValueId> Trace::Missing(Var value, bool past_opaque) const {
  std::set<ValueId> missing;
  for (std::vector<ValueId> stack = {value.id}; !stack.empty();) {
    const ValueId id = stack.back();
    stack.pop_back();
    if (known_.contains(id) || (facts_[id].opaque && !past_opaque)) continue;
    if (const Node* node = values_[id].node(); missing.insert(id).second && node != nullptr) {
      stack.insert(stack.end(), node->operands.begin(), node->operands.end());
    }
  }
  return missing;
}

const std::vector<double>& Trace::Known(Var value) {
  const std::set<ValueId> missing = Missing(value, /*past_opaque=*/true);
  for (const ValueId id : missing) {
    if (facts_[id].type.count() > kMostKnownElements) {
      Refuse(Reason::kTooLarge, "a shape depends on ", Quote(values_[id].name), ", which is ",
             facts_[id].type.ToString());
    }
    Spend(CostOf(id));
  }
  for (const ValueId id : missing) known_[id] = Evaluate(id);
  return known_.at(value.id);
}

// No value is tried twice, and most of the budget is left for what must be known.
bool Trace::IsKnownConstant(Var value) {
  if (!IsConstant(value)) return false;
  for (const ValueId id : Missing(value, /*past_opaque=*/false)) {
    const Node* node = values_[id].node();
    const auto known = [&](ValueId operand) { return known_.contains(operand); };
    facts_[id].opaque = (node != nullptr && !std::ranges::all_of(node->operands, known)) ||
                        CostOf(id) > std::max(kFreeElements, kMostSpentElements / 4 - spent_);
    try {
      if (!facts_[id].opaque) Known({this, id});
    } catch (const Refusal&) {
      facts_[id].opaque = true;
    }
  }
  return known_.contains(value.id);
}

Specialization Trace::Finish(std::string id, absl::Span<const Var> outputs) && {
  Graph graph = {.id = std::move(id), .inputs = inputs_};
  Specialization result;
  for (const Var& output : outputs) graph.outputs.push_back(output.id);
  for (auto& [wrong, message] : checks_) {
    graph.outputs.push_back(wrong.id);
    result.checks.push_back(std::move(message));
  }
  std::vector<bool> live(values_.size());
  for (const auto* roots : {&graph.inputs, &graph.outputs}) {
    for (const ValueId root : *roots) live[root] = true;
  }
  for (size_t i = values_.size(); i-- > 0;) {
    if (!live[i] || values_[i].node() == nullptr) continue;
    for (const ValueId operand : values_[i].node()->operands) live[operand] = true;
  }
  std::vector<ValueId> new_ids(values_.size());
  const auto renumber = [&](auto& ids) {
    for (ValueId& each : ids) each = new_ids[each];
  };
  for (size_t i = 0; i < values_.size(); ++i) {
    if (!live[i]) continue;
    new_ids[i] = static_cast<ValueId>(graph.values.size());
    graph.values.push_back(std::move(values_[i]));
    if (auto* node = std::get_if<Node>(&graph.values.back().source)) renumber(node->operands);
  }
  if (SizeOf(graph) > kMaxValues) RefuseSize();
  renumber(graph.inputs);
  renumber(graph.outputs);
  std::vector<TensorType> inputs;
  inputs.reserve(graph.inputs.size());
  for (const ValueId input : graph.inputs) {
    inputs.push_back(std::get<Input>(graph.values[input].source).declared);
  }
  result.signature = InferSignature(graph, std::move(inputs)).value_or(nullptr);
  result.graph = std::make_shared<Graph>(std::move(graph));
  return result;
}

}  // namespace fuseline::onnx_import
