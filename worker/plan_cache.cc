#include "worker/plan_cache.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "graph/infer.h"

namespace fuseline {

std::shared_ptr<LoadedPlan> PlanCache::Find(const PlanKey& key) {
  const absl::MutexLock lock(mutex_);
  const std::shared_ptr<LoadedPlan>* plan = plans_.Find(key);
  if (plan == nullptr) return nullptr;
  ++device_.counters.plan_hits;
  return *plan;
}

void PlanCache::DropPlansOfDeadGraphs() {
  // A model's plans hold thousands of the driver's objects. Find must not wait while they are
  // freed.
  std::vector<std::shared_ptr<LoadedPlan>> dead;
  const absl::MutexLock lock(mutex_);
  for (auto pin = pins_.begin(); pin != pins_.end();) {
    const auto current = pin++;
    if (!current->second.graph.expired()) continue;
    dead.push_back(current->second.plan);
    plans_.EraseIf([&](const PlanKey& key, const std::shared_ptr<LoadedPlan>& plan) {
      if (key.first == current->first) dead.push_back(plan);
      return key.first == current->first;
    });
    pins_.erase(current);
  }
}

absl::StatusOr<std::shared_ptr<LoadedPlan>> PlanCache::Load(
    const std::shared_ptr<const Graph>& graph, const std::vector<TensorType>& inputs,
    IfCold if_cold) {
  DropPlansOfDeadGraphs();
  const PlanKey key = {graph->id, inputs};
  std::shared_ptr<LoadedPlan> loaded = Find(key);
  if (loaded == nullptr) {
    ASSIGN_OR_RETURN(const ValueTypes types, InferTypes(*graph, inputs));
    ASSIGN_OR_RETURN(Plan plan, MakePlan(*graph, types, device_.info.target));
    ASSIGN_OR_RETURN(loaded, loader_.Load(*graph, std::move(plan), if_cold));
    ++device_.counters.plans_made;
  }
  const absl::MutexLock lock(mutex_);
  plans_.Put(key, loaded);
  if (std::ranges::any_of(graph->values, [](const Value& v) { return v.constant() != nullptr; })) {
    pins_[graph->id] = {graph, loaded};
  }
  return loaded;
}

}  // namespace fuseline
