#include "worker/plan_cache.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "graph/infer.h"

namespace fuseline {

std::shared_ptr<LoadedPlan> PlanCache::Find(const PlanKey& key) {
  const absl::MutexLock lock(mutex_);
  const std::shared_ptr<LoadedPlan>* plan = plans_.Find(key);
  if (plan == nullptr) return nullptr;
  ++device_.counters->plan_hits;
  if (const auto pin = pins_.find(key.first); pin != pins_.end()) {
    pins_.splice(pins_.end(), pins_, pin);
  }
  return *plan;
}

// A model's plans hold thousands of the driver's objects. Find must not wait while they are freed,
// so `dropped` outlasts the lock.
void PlanCache::Drop(const absl::flat_hash_set<std::string>& graphs, Dropped& dropped) {
  if (graphs.empty()) return;
  for (const std::string& graph : graphs) dropped.push_back(pins_.extract(graph).mapped().plan);
  plans_.EraseIf([&](const PlanKey& key, const std::shared_ptr<LoadedPlan>& plan) {
    if (graphs.contains(key.first)) dropped.push_back(plan);
    return graphs.contains(key.first);
  });
}

void PlanCache::DropPlansOfDeadGraphs() {
  Dropped dropped;
  absl::flat_hash_set<std::string> dead;
  const absl::MutexLock lock(mutex_);
  for (const auto& [graph, pin] : pins_) {
    if (pin.graph.expired()) dead.insert(graph);
  }
  Drop(dead, dropped);
}

bool PlanCache::Evict(const std::string& spared_graph) {
  Dropped dropped;
  absl::flat_hash_set<std::string> oldest;
  const absl::MutexLock lock(mutex_);
  for (const auto& [graph, pin] : pins_) {
    if (graph != spared_graph && oldest.size() < std::max<size_t>(pins_.size() / 2, 1)) {
      oldest.insert(graph);
    }
  }
  Drop(oldest, dropped);
  device_.counters->evictions += std::ssize(oldest);
  return !oldest.empty();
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
    const double work = EstimateDemand(*graph, types).work;
    ASSIGN_OR_RETURN(loaded, loader_.Load(*graph, std::move(plan), work, if_cold));
    ++device_.counters->plans_made;
  }
  const absl::MutexLock lock(mutex_);
  plans_.Put(key, loaded);
  if (std::ranges::any_of(graph->values, [](const Value& v) { return v.constant() != nullptr; })) {
    pins_[graph->id] = {graph, loaded};
  }
  return loaded;
}

}  // namespace fuseline
