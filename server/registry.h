// The graphs that callers have registered.

#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "fuseline/v1/graph.pb.h"
#include "graph/graph.h"
#include "graph/lru_cache.h"

namespace fuseline {

struct RegistryOptions {
  int max_graphs = 1024;
  int64_t max_bytes = int64_t{8} << 30;  // Mostly of constants.
};

// When it is full it drops the least recently used graph, which loses nothing: a caller that gets
// NOT_FOUND registers the graph again, and a running job holds its own reference. Thread-safe.
class Registry {
 public:
  explicit Registry(const RegistryOptions& options = {}) : options_(options) {}

  // Fails for a graph that alone is past the limit.
  absl::Status CheckRoom(const Graph& graph) const;

  // Returns the graph that now has this id: an equal one, if that was here first.
  std::shared_ptr<const Graph> Add(std::shared_ptr<const Graph> graph);

  absl::StatusOr<std::shared_ptr<const Graph>> Find(const std::string& id);

  // A graph that came with a call, decoded only if it is not among the recent small ones.
  absl::StatusOr<std::shared_ptr<const Graph>> OneOff(const v1::Graph& graph);

 private:
  const RegistryOptions options_;
  absl::Mutex mutex_;
  LruCache<std::string, std::shared_ptr<const Graph>> graphs_ ABSL_GUARDED_BY(mutex_){SIZE_MAX};
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Mutex one_offs_mutex_;
  // By their serialized form. Keeping no order of use lets readers share the lock.
  absl::flat_hash_map<std::string, std::shared_ptr<const Graph>> one_offs_
      ABSL_GUARDED_BY(one_offs_mutex_);
};

}  // namespace fuseline
