// Nodes are visited in order. An anchor opens a kernel. An elementwise node or a view only becomes
// an expression, which its readers inline, until it must exist in memory: because it is an output,
// because a main loop reads it, or because it has grown too large. Then it is *placed*: in the
// latest kernel that it reads from if each element needs only that kernel's matching element, and
// otherwise in a new one. A placed value is stored only if an output or another kernel needs it.
//
// A value with several readers is placed too if that takes no new kernel and spares each of them
// bytes. Otherwise each reader of a residual stream would add up all the branches before it.

#include "kernels/fusion.h"

#include <algorithm>
#include <iterator>
#include <ranges>

#include "kernels/arithmetic.h"

namespace fuseline {
namespace {

constexpr int kNowhere = -1;

std::vector<ValueId> Union(const std::vector<ValueId>& a, const std::vector<ValueId>& b) {
  std::vector<ValueId> both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

class Fuser {
 public:
  Fuser(const Graph& graph, const ValueTypes& types, const FusionBudget& budget)
      : graph_(graph), types_(types), budget_(budget), states_(types.size()) {}

  Fusion Run() && {
    MarkConstants();
    MarkNeeds();
    for (ValueId id = 0; std::cmp_less(id, states_.size()); ++id) {
      if (states_[id].live) Visit(id);
    }
    Fusion fusion;
    for (const State& state : states_) fusion.constant.push_back(state.constant);
    for (const ValueId id : graph_.outputs) fusion.outputs.push_back(OutputBuffer(id));
    for (const FusedKernel& kernel : kernels_) {
      for (const Expression& operand : kernel.operands) {
        for (const Access& load : LoadsOf({operand})) states_[load.buffer].stored = true;
      }
    }
    for (size_t k = 0; k < kernels_.size(); ++k) AddStores(kernels_[k], placed_[k]);
    fusion.kernels = std::move(kernels_);
    return fusion;
  }

 private:
  struct State {
    bool live = false;
    bool constant = false;
    bool in_memory = false;  // It must be placed.
    bool stored = false;
    int readers = 0;
    Expression value;            // For readers, over its own shape: a load once it is placed.
    std::vector<ValueId> nodes;  // Those inlined in `value`, in order.
    int kernel = kNowhere;
    Expression in_kernel;  // Over that kernel's domain, which `map` takes to its own.
    IndexMap map;
  };

  CType Storage(ValueId id) const { return StorageOf(types_[id].element.dtype); }

  void MarkConstants() {
    for (size_t id = 0; id < states_.size(); ++id) {
      const Node* node = graph_.values[id].node();
      const auto constant = [&](ValueId operand) { return states_[operand].constant; };
      states_[id].constant = node == nullptr ? graph_.values[id].constant() != nullptr
                                             : std::ranges::all_of(node->operands, constant);
    }
  }

  // Attention stores whole rows in any order for free, but a product would have to gather them.
  bool ReordersHeads(const Node& node) const {
    if (!std::holds_alternative<Transpose>(node.op)) return false;
    const Node* source = graph_.values[node.operands[0]].node();
    return source != nullptr && std::holds_alternative<Attention>(source->op);
  }

  void MarkNeeds() {
    for (const ValueId id : graph_.outputs) {
      states_[id].live = states_[id].in_memory = states_[id].stored = true;
    }
    std::vector<bool> read_often(states_.size());
    for (auto id = static_cast<ValueId>(states_.size()) - 1; id >= 0; --id) {
      const Node* node = graph_.values[id].node();
      if (node == nullptr || !states_[id].live) continue;
      const FusionClass fusion = FusionClassOf(node->op);
      if (read_often[id] && (fusion == FusionClass::kElementwise || ReordersHeads(*node))) {
        states_[id].in_memory = true;
      }
      if (types_[id].count() == 0) continue;
      // A loop that reads each element many times takes views, but no arithmetic, in its loads.
      // Nor is arithmetic on constants worth repeating at each run.
      const bool passes_on =
          fusion == FusionClass::kAnchor || (fusion == FusionClass::kView && read_often[id]);
      for (const ValueId operand : node->operands) {
        states_[operand].live = true;
        ++states_[operand].readers;
        if (passes_on || (states_[operand].constant && !states_[id].constant))
          read_often[operand] = true;
      }
    }
  }

  void Visit(ValueId id) {
    State& state = states_[id];
    const Node* node = graph_.values[id].node();
    if (node == nullptr || types_[id].count() == 0) {
      state.value = Load(id, Storage(id));
      return;
    }
    std::vector<Expression> operands;
    state.nodes = {id};
    for (const ValueId operand : node->operands) {
      const Tensor* constant = graph_.values[operand].constant();
      const bool immediate = constant != nullptr && constant->type.count() == 1 &&
                             FusionClassOf(node->op) == FusionClass::kElementwise;
      operands.push_back(immediate ? Immediate(*constant) : states_[operand].value);
      std::ranges::copy(states_[operand].nodes, std::back_inserter(state.nodes));
    }
    std::ranges::sort(state.nodes);
    state.nodes.erase(std::ranges::unique(state.nodes).begin(), state.nodes.end());
    if (HasMainLoop(FusionClassOf(node->op))) {
      OpenKernel({.anchor = id,
                  .operands = std::move(operands),
                  .count = types_[id].count(),
                  .constant = state.constant});
      Settle(id, Last(), FromLoop(InRegisters(Storage(id))), {});
      return;
    }
    state.value = Express(id, *node, std::move(operands));
    if (state.in_memory || !Fits({state.value}, state.nodes.size(), /*share=*/4)) {
      Place(id);
    } else if (state.readers > 1 && LoadsMoreThanItsSize(id)) {
      TryJoinLatestSource(id);
    }
  }

  // Constants and repeated elements are taken to be in cache.
  bool LoadsMoreThanItsSize(ValueId id) const {
    int bytes = 0;
    for (const Access& load : LoadsOf({states_[id].value})) {
      if (!states_[load.buffer].constant && !load.map.repeats()) bytes += BytesOf(load.storage);
    }
    return bytes > BytesOf(Storage(id));
  }

  Expression Express(ValueId id, const Node& node, std::vector<Expression> operands) const {
    const TensorType& first = types_[node.operands[0]];
    if (const auto* transpose = std::get_if<Transpose>(&node.op)) {
      return Remap(operands[0],
                   IndexMap::Permute(first.shape, transpose->SourceAxes(first.rank())));
    }
    if (const auto* slice = std::get_if<Slice>(&node.op)) {
      return Remap(operands[0], IndexMap::Slice(first.shape, slice->axis, slice->start, slice->size,
                                                slice->step));
    }
    if (std::holds_alternative<Expand>(node.op)) {
      return Remap(operands[0], IndexMap::Broadcast(first.shape, types_[id].shape));
    }
    std::vector<ElementType> elements;
    for (const ValueId operand : node.operands) elements.push_back(types_[operand].element);
    if (const auto* cast = std::get_if<Cast>(&node.op)) return Compute(*cast, operands, elements);
    const auto* op = std::get_if<Elementwise>(&node.op);
    if (op == nullptr) return operands[0];  // A reshape.
    for (size_t i = 0; i < operands.size(); ++i) {
      const Shape& shape = types_[node.operands[i]].shape;
      operands[i] = Remap(operands[i], IndexMap::Broadcast(shape, types_[id].shape));
    }
    return Compute(*op, std::move(operands), elements);
  }

  // Whether these values, each of which may be stored, stay within 1/share of the budget.
  bool Fits(absl::Span<const Expression> values, size_t nodes, int share) const {
    size_t accesses = values.size();
    for (const Access& load : LoadsOf(values)) {
      accesses += std::max<size_t>(1, load.map.steps().size());
    }
    return std::cmp_less_equal(std::max(TermsOf(values).size(), nodes), budget_.terms / share) &&
           std::cmp_less_equal(accesses, budget_.accesses / share);
  }

  void Place(ValueId id) {
    if (TryJoinLatestSource(id)) return;
    // Unrelated values of one size can still share a launch, and often their loads.
    if (Last() != kNowhere && !kernels_.back().anchor && TryJoin(id, Last(), {})) return;
    OpenKernel({.count = types_[id].count(), .constant = states_[id].constant});
    Settle(id, Last(), states_[id].value, {});
  }

  bool TryJoinLatestSource(ValueId id) {
    int latest = kNowhere;
    IndexMap to_value;
    for (const Access& load : LoadsOf({states_[id].value})) {
      const State& source = states_[load.buffer];
      if (source.constant || source.kernel <= latest) continue;
      latest = source.kernel;
      to_value = load.map.is_permutation() ? source.map.Then(load.map.Inverse()) : IndexMap();
    }
    return latest != kNowhere && TryJoin(id, latest, to_value);
  }

  bool TryJoin(ValueId id, int kernel, const IndexMap& to_value) {
    const FusedKernel& host = kernels_[kernel];
    if (host.constant || states_[id].constant || host.count != types_[id].count()) return false;
    bool matches = true;
    const Expression value =
        Rewrite({Remap(states_[id].value, to_value)}, [&](const Expression& leaf) {
          const State& source = states_[leaf->access()->buffer];
          if (source.kernel != kernel) return leaf;
          matches = matches && source.map == leaf->access()->map;
          return source.in_kernel;
        })[0];
    std::vector<Expression> all = {value};
    for (const ValueId other : placed_[kernel]) all.push_back(states_[other].in_kernel);
    const size_t nodes = host.nodes.size() + states_[id].nodes.size();
    if (!matches || !Fits(all, nodes, host.anchor ? 4 : 1)) return false;
    Settle(id, kernel, value, to_value);
    return true;
  }

  int Last() const { return static_cast<int>(kernels_.size()) - 1; }

  void OpenKernel(FusedKernel kernel) {
    kernels_.push_back(std::move(kernel));
    placed_.emplace_back();
  }

  void Settle(ValueId id, int kernel, Expression value, IndexMap map) {
    for (const Access& load : LoadsOf({value})) states_[load.buffer].stored = true;
    State& state = states_[id];
    kernels_[kernel].nodes = Union(kernels_[kernel].nodes, std::exchange(state.nodes, {}));
    placed_[kernel].push_back(id);
    state.value = Load(id, Storage(id));
    state.kernel = kernel;
    state.in_kernel = std::move(value);
    state.map = std::move(map);
  }

  // Outputs are downloaded from the arena, so a constant is copied there.
  BufferId OutputBuffer(ValueId id) {
    if (!states_[id].constant) return id;
    const auto copy = static_cast<BufferId>(states_.size()) + copies_++;
    if (types_[id].count() > 0) {
      OpenKernel({.count = types_[id].count(),
                  .epilogue = {{{copy, Storage(id), {}}}, {Load(id, Storage(id))}}});
    }
    return copy;
  }

  void AddStores(FusedKernel& kernel, const std::vector<ValueId>& placed) const {
    for (const ValueId id : placed) {
      if (!states_[id].stored) continue;
      kernel.epilogue.stores.push_back({id, Storage(id), states_[id].map});
      kernel.epilogue.values.push_back(states_[id].in_kernel);
    }
    if (kernel.anchor || kernel.constant) return;
    const std::vector<Access> loads = LoadsOf(kernel.epilogue.values);
    for (const ValueId id : placed) {
      const Node& node = *graph_.values[id].node();
      const auto* op = std::get_if<Elementwise>(&node.op);
      if (!states_[id].stored || op == nullptr || !op->in_place) continue;
      const ValueId target = node.operands[*op->in_place];
      const auto elsewhere = [&](const Access& load) {
        return load.buffer == target && load.map != states_[id].map;
      };
      if (std::ranges::none_of(loads, elsewhere)) kernel.in_place.emplace_back(id, target);
    }
  }

  const Graph& graph_;
  const ValueTypes& types_;
  FusionBudget budget_;
  std::vector<State> states_;
  std::vector<FusedKernel> kernels_;
  std::vector<std::vector<ValueId>> placed_;  // For each kernel.
  int copies_ = 0;
};

}  // namespace

Fusion Fuse(const Graph& graph, const ValueTypes& types, const FusionBudget& budget) {
  return Fuser(graph, types, budget).Run();
}

}  // namespace fuseline
