// The cheap one of a device's two caches: loaded plans, by graph and input types.

#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "graph/lru_cache.h"
#include "worker/loaded_plan.h"

namespace fuseline {

using PlanKey = std::pair<std::string, std::vector<TensorType>>;  // A graph's id, and its inputs.

// Thread-safe. A graph's constants stay on the device for as long as the graph exists.
class PlanCache {
 public:
  PlanCache(Device& device, const std::filesystem::path& kernel_cache)
      : device_(device), loader_(device, kernel_cache) {}

  // Null if absent. Never waits for a Load.
  std::shared_ptr<LoadedPlan> Find(const PlanKey& key);

  // Finds the plan, or else makes and loads it, which blocks.
  absl::StatusOr<std::shared_ptr<LoadedPlan>> Load(const std::shared_ptr<const Graph>& graph,
                                                   const std::vector<TensorType>& inputs,
                                                   IfCold if_cold = IfCold::kCompile);

  void DropPlansOfDeadGraphs();

 private:
  // Keeps a graph's constants resident when other traffic has pushed its plans out.
  struct Pin {
    std::weak_ptr<const Graph> graph;
    std::shared_ptr<LoadedPlan> plan;
  };

  Device& device_;
  PlanLoader loader_;
  absl::Mutex mutex_;
  LruCache<PlanKey, std::shared_ptr<LoadedPlan>> plans_ ABSL_GUARDED_BY(mutex_){2048};
  absl::flat_hash_map<std::string, Pin> pins_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace fuseline
