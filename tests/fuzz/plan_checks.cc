#include "tests/fuzz/plan_checks.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "graph/failure.h"
#include "graph/infer.h"
#include "kernels/plan.h"

namespace fuseline::test {
namespace {

// By MainLoop.
constexpr auto kTargets = std::to_array<Target>({{MainLoop::kCpu, 8, 16},
                                                 {MainLoop::kPortable, 60},
                                                 {MainLoop::kAmpere, 108, 1, 4352},
                                                 {MainLoop::kHopper, 132, 1, 4352}});

void CheckMergedBatch(const Graph& graph, const Signature& signature) {
  const auto doubled = [](TensorType type) {
    type.shape.at(0) *= 2;
    return type;
  };
  std::vector<TensorType> inputs = signature.inputs;
  std::ranges::transform(inputs, inputs.begin(), doubled);
  const absl::StatusOr<ValueTypes> types = InferTypes(graph, inputs);
  if (!types.ok()) {
    CHECK_EQ(GetFailure(types.status()).value_or(Failure()).reason, "too_large") << types.status();
    return;
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    CHECK_EQ((*types)[graph.outputs[i]].ToString(), doubled(signature.outputs[i]).ToString());
  }
}

void CheckLaunches(absl::Span<const Launch> launches, size_t residents) {
  for (const Launch& launch : launches) {
    CHECK(launch.groups > 0 && std::in_range<uint32_t>(launch.groups))
        << launch.kernel << launch.groups;
    CHECK_GT(launch.group_size, 0) << launch.kernel;
    for (const size_t resident : launch.residents) CHECK_LT(resident, residents) << launch.kernel;
  }
}

void CheckPlan(const Plan& plan, const Signature& signature) {
  for (const Region& region : plan.tensors) {
    CHECK(region.offset >= 0 && region.end() <= plan.arena_bytes);
  }
  CHECK(std::ranges::equal(plan.inputs, signature.inputs, {}, &Region::bytes, &TensorType::bytes));
  CHECK(
      std::ranges::equal(plan.outputs, signature.outputs, {}, &Region::bytes, &TensorType::bytes));
  CheckLaunches(plan.launches, plan.residents.size());
  for (size_t i = 0; i < plan.residents.size(); ++i) {
    if (const auto* launches = std::get_if<std::vector<Launch>>(&plan.residents[i].content)) {
      CHECK(!launches->empty() || plan.residents[i].bytes == 0);
      CheckLaunches(*launches, i);
    }
  }
}

}  // namespace

void CheckPlans(const Graph& graph, absl::Span<const TensorType> inputs,
                absl::Span<const MainLoop> loops) {
  const auto signature = InferSignature(graph, {inputs.begin(), inputs.end()});
  if (!signature.ok()) return;
  if ((*signature)->rows_independent) CheckMergedBatch(graph, **signature);
  const ValueTypes types = InferTypes(graph, inputs).value();
  for (const MainLoop loop : loops) {
    const absl::StatusOr<Plan> plan = MakePlan(graph, types, kTargets[static_cast<size_t>(loop)]);
    CHECK(plan.ok() || absl::IsResourceExhausted(plan.status())) << plan.status();
    if (plan.ok()) CheckPlan(*plan, **signature);
  }
}

}  // namespace fuseline::test
