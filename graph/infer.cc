#include "graph/infer.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "graph/failure.h"
#include "graph/limits.h"

namespace fuseline {
namespace {

using OperandList = absl::InlinedVector<Operand, 5>;

OperandList OperandsOf(const Node& node, const Graph& graph, const ValueTypes& types) {
  OperandList operands;
  for (const ValueId id : node.operands) operands.push_back({graph.values[id].name, &types[id]});
  return operands;
}

}  // namespace

absl::StatusOr<TensorType> InferNode(const Operator& op, Operands operands) {
  ASSIGN_OR_RETURN(TensorType type,
                   std::visit([&](const auto& each) { return each.Infer(operands); }, op));
  RETURN_IF_ERROR(CheckTensorType(type));
  return type;
}

absl::Status CheckTensorType(const TensorType& type) {
  RETURN_IF_ERROR(CheckElementType(type.element));
  if (type.rank() > kMaxRank) {
    return Invalid(Reason::kTooLarge, "rank ", type.rank(), " is past the limit of ", kMaxRank);
  }
  if (std::ranges::any_of(type.shape, [](int64_t size) { return size < kAnySize; })) {
    return Invalid(Reason::kBadTensor, "shape ", ShapeToString(type.shape), " has a negative size");
  }
  // The other axes of an empty tensor are bounded too: they become sizes in later nodes.
  Shape sizes = type.shape;
  std::ranges::replace_if(sizes, [](int64_t size) { return size < 1; }, 1);
  if (Product(sizes) > kMaxElements) {
    return Invalid(Reason::kTooLarge, "shape ", ShapeToString(type.shape), " is past the limit of ",
                   kMaxElements, " elements");
  }
  return absl::OkStatus();
}

bool Matches(const TensorType& type, const TensorType& declared) {
  return type.element == declared.element &&
         std::ranges::equal(type.shape, declared.shape, [](int64_t size, int64_t wanted) {
           return wanted == kAnySize || size == wanted;
         });
}

absl::StatusOr<ValueTypes> InferTypes(const Graph& graph, absl::Span<const TensorType> inputs) {
  ValueTypes types(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) types[graph.inputs[i]] = inputs[i];
  for (size_t id = 0; id < types.size(); ++id) {
    const Value& value = graph.values[id];
    if (const Tensor* constant = value.constant()) types[id] = constant->type;
    if (const Node* node = value.node()) {
      absl::StatusOr<TensorType> type = InferNode(node->op, OperandsOf(*node, graph, types));
      if (!type.ok()) return AtNode(type.status(), NameOf(node->op), value.name);
      types[id] = *std::move(type);
    }
  }
  return types;
}

bool RowsAreIndependent(const Graph& graph, const ValueTypes& types) {
  // An empty value has no bytes to bound a batch with, so its rows could add up past the limits.
  if (std::ranges::any_of(types, [](const TensorType& type) { return type.count() == 0; })) {
    return false;
  }
  std::vector<bool> batched(types.size());
  for (const ValueId id : graph.inputs) {
    if (types[id].rank() == 0 || types[id].shape[0] != types[graph.inputs[0]].shape[0]) {
      return false;
    }
    batched[id] = true;
  }
  for (size_t id = 0; id < types.size(); ++id) {
    const Node* node = graph.values[id].node();
    if (node == nullptr) continue;
    OperandList operands = OperandsOf(*node, graph, types);
    for (size_t i = 0; i < operands.size(); ++i) operands[i].batched = batched[node->operands[i]];
    batched[id] = std::ranges::any_of(operands, &Operand::batched);
    const auto rule = [&](const auto& op) { return op.KeepsRowsApart(operands, types[id]); };
    if (batched[id] && !std::visit(rule, node->op)) return false;
  }
  return std::ranges::all_of(graph.outputs, [&](ValueId id) { return batched[id]; });
}

Demand EstimateDemand(const Graph& graph, const ValueTypes& types) {
  constexpr double kWorkOfAnElement = 32;
  Demand demand;
  for (size_t id = 0; id < types.size(); ++id) {
    demand.rank = std::max(demand.rank, types[id].rank());
    demand.value_bytes = std::max(demand.value_bytes, types[id].bytes());
    const Node* node = graph.values[id].node();
    if (node == nullptr) continue;
    const auto terms = [&](const auto& op) -> double {
      if constexpr (requires { op.Terms({}); }) return op.Terms(OperandsOf(*node, graph, types));
      return 0;
    };
    demand.work += types[id].count() * (kWorkOfAnElement + 2 * std::visit(terms, node->op));
    for (const ValueId x : node->operands) demand.work += kWorkOfAnElement * types[x].count();
  }
  return demand;
}

absl::StatusOr<std::shared_ptr<const Signature>> InferSignature(const Graph& graph,
                                                                std::vector<TensorType> inputs) {
  ASSIGN_OR_RETURN(const ValueTypes types, InferTypes(graph, inputs));
  auto signature = std::make_shared<Signature>(std::move(inputs));
  signature->rows_independent = RowsAreIndependent(graph, types);
  signature->demand = EstimateDemand(graph, types);
  for (const ValueId id : graph.outputs) signature->outputs.push_back(types[id]);
  for (const auto* ends : {&signature->inputs, &signature->outputs}) {
    for (const TensorType& type : *ends) signature->transfer_bytes += type.bytes();
  }
  std::vector<bool> varies(types.size());
  for (size_t id = 0; id < types.size(); ++id) {
    const Node* node = graph.values[id].node();
    varies[id] =
        node == nullptr
            ? graph.values[id].constant() == nullptr
            : std::ranges::any_of(node->operands, [&](ValueId x) -> bool { return varies[x]; });
    if (!varies[id]) continue;
    signature->largest_value_bytes = std::max(signature->largest_value_bytes, types[id].bytes());
  }
  return signature;
}

}  // namespace fuseline
