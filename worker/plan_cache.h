// The cheap one of a device's two caches: loaded plans, by graph and input types.

#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/linked_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "graph/lru_cache.h"
#include "worker/loaded_plan.h"

namespace fuseline {

using PlanKey = std::pair<std::string, std::vector<TensorType>>;  // A graph's id, and its inputs.

// Thread-safe. A graph's constants stay on the device for as long as the graph exists, or until
// their memory is needed.
class PlanCache {
 public:
  explicit PlanCache(Device& device) : device_(device), loader_(device) {}

  // Null if absent. Never waits for a Load.
  std::shared_ptr<LoadedPlan> Find(const PlanKey& key);

  // Finds the plan, or else makes and loads it, which blocks.
  absl::StatusOr<std::shared_ptr<LoadedPlan>> Load(const std::shared_ptr<const Graph>& graph,
                                                   const std::vector<TensorType>& inputs,
                                                   IfCold if_cold = IfCold::kCompile);

  void DropPlansOfDeadGraphs();
  void StopCompiling() { loader_.StopCompiling(); }

  // Drops the plans and constants of the less recently used half of the graphs that have
  // constants, but for one. False if there are none.
  bool Evict(const std::string& spared_graph);

 private:
  // Keeps a graph's constants resident when other traffic has pushed its plans out.
  struct Pin {
    std::weak_ptr<const Graph> graph;
    std::shared_ptr<LoadedPlan> plan;
  };
  using Dropped = std::vector<std::shared_ptr<LoadedPlan>>;

  void Drop(const absl::flat_hash_set<std::string>& graphs, Dropped& dropped)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Device& device_;
  PlanLoader loader_;
  absl::Mutex mutex_;
  LruCache<PlanKey, std::shared_ptr<LoadedPlan>> plans_ ABSL_GUARDED_BY(mutex_){2048};
  absl::linked_hash_map<std::string, Pin> pins_ ABSL_GUARDED_BY(mutex_);  // Last used last.
};

}  // namespace fuseline
