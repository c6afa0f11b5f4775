#include "kernels/plan.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/draft.h"
#include "kernels/fusion.h"
#include "kernels/lower/lower.h"
#include "kernels/memory.h"

namespace fuseline {
namespace {

void LowerKernel(const FusedKernel& kernel, const Graph& graph, const ValueTypes& types,
                 Draft& draft) {
  if (!kernel.anchor) {
    LowerElementwise(kernel.epilogue, kernel.count, draft);
    draft.steps.back().in_place = kernel.in_place;
    return;
  }
  const ValueId anchor = *kernel.anchor;
  const Node& node = *graph.values[anchor].node();
  Site site = {kernel.operands, {}, types[anchor], kernel.epilogue};
  for (const ValueId operand : node.operands) site.types.push_back(types[operand]);
  const size_t first = draft.steps.size();
  std::visit(
      [&]<typename Op>(const Op& op) {
        if constexpr (HasMainLoop(Op::kFusion)) Lower(op, site, draft);
      },
      node.op);
  for (Step& step : absl::MakeSpan(draft.steps).subspan(first)) step.launch.nodes = {anchor};
}

Draft MakeDraft(const Fusion& fusion, const Graph& graph, const ValueTypes& types,
                const Target& target) {
  Draft draft = {target};
  for (size_t id = 0; id < types.size(); ++id) {
    draft.AddBuffer(types[id].bytes(), /*resident=*/fusion.constant[id]);
  }
  for (const ValueId id : graph.outputs) {
    if (fusion.constant[id]) draft.AddBuffer(types[id].bytes());
  }
  for (const FusedKernel& kernel : fusion.kernels) {
    draft.folding = kernel.constant;
    LowerKernel(kernel, graph, types, draft);
    draft.steps.back().launch.nodes = kernel.nodes;
  }
  return draft;
}

bool ArgumentsFit(const Draft& draft) {
  return std::ranges::all_of(draft.steps, [&](const Step& step) {
    const size_t bytes = 8 * (1 + step.residents.size()) + 4 * step.launch.arguments.size();
    return std::cmp_less_equal(bytes, draft.target.max_parameter_bytes);
  });
}

// Gives every buffer its address: an offset in the arena, or a place among the residents.
Plan Finish(Draft draft, const Graph& graph, absl::Span<const BufferId> outputs,
            const PlanOptions& options) {
  const ArenaLayout arena = LayOutArena(draft, graph.inputs, outputs, options);
  Plan plan = {.arena_bytes = arena.bytes};
  for (const BufferId id : graph.inputs) plan.inputs.push_back(arena.regions[id]);
  for (const BufferId id : outputs) plan.outputs.push_back(arena.regions[id]);
  for (const Region& region : arena.regions) {
    if (region.bytes > 0) plan.tensors.push_back(region);
  }

  // A kernel may have joined one that stands before the constants it reads, so those go first.
  std::ranges::stable_partition(
      draft.steps, [&](const Step& step) { return draft.buffers[step.writes[0]].resident; });
  std::vector<int> residents(draft.buffers.size(), -1);
  const auto resident_for = [&](BufferId id, decltype(Resident::content) content) {
    if (residents[id] < 0) {
      residents[id] = static_cast<int>(plan.residents.size());
      plan.residents.push_back({draft.buffers[id].bytes, std::move(content)});
    }
    return residents[id];
  };
  for (const Step& step : draft.steps) {
    for (const BufferId id : step.residents) {
      if (std::cmp_less(id, graph.values.size()) && graph.values[id].constant() != nullptr)
        resident_for(id, id);
    }
  }
  for (Step& step : draft.steps) {
    Launch& launch = step.launch;
    // One that nothing has written is empty.
    for (const BufferId id : step.residents)
      launch.residents.push_back(resident_for(id, std::vector<Launch>()));
    if (draft.buffers[step.writes[0]].resident) {
      Resident& resident = plan.residents[resident_for(step.writes[0], std::vector<Launch>())];
      std::get<std::vector<Launch>>(resident.content).push_back(std::move(launch));
      continue;
    }
    launch.arguments[0] = arena.bytes / kArenaUnit;
    for (const auto& [id, argument] : step.offsets) {
      launch.arguments[argument] = arena.regions[id].offset / kArenaUnit;
    }
    plan.launches.push_back(std::move(launch));
  }
  return plan;
}

}  // namespace

absl::StatusOr<Plan> MakePlan(const Graph& graph, const ValueTypes& types, const Target& target,
                              const PlanOptions& options) {
  // What an access costs in arguments depends on its views, and shows only once it is written.
  for (FusionBudget budget; budget.accesses > 0; budget = {budget.terms / 2, budget.accesses / 2}) {
    const Fusion fusion = Fuse(graph, types, budget);
    Draft draft = MakeDraft(fusion, graph, types, target);
    RETURN_IF_ERROR(draft.status);
    if (ArgumentsFit(draft)) return Finish(std::move(draft), graph, fusion.outputs, options);
  }
  return absl::ResourceExhaustedError("one node alone needs more arguments than the device takes");
}

}  // namespace fuseline
