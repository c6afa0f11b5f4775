#include "server/registry.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "graph/failure.h"
#include "server/decode_graph.h"

namespace fuseline {
namespace {

int64_t BytesOf(const Graph& graph) {
  int64_t bytes = 0;
  for (const Value& value : graph.values) {
    bytes += static_cast<int64_t>(sizeof value + value.name.size());
    if (const Tensor* constant = value.constant()) bytes += constant->type.bytes();
  }
  return bytes;
}

}  // namespace

absl::Status Registry::CheckRoom(const Graph& graph) const {
  const int64_t bytes = BytesOf(graph);
  if (bytes <= options_.max_bytes) return absl::OkStatus();
  return Invalid(Reason::kTooLarge, "the graph takes ", bytes, " bytes, but the limit is ",
                 options_.max_bytes, " (--max-graph-bytes)");
}

std::shared_ptr<const Graph> Registry::Add(std::shared_ptr<const Graph> graph) {
  const absl::MutexLock lock(mutex_);
  if (const auto* known = graphs_.Find(graph->id)) return *known;
  bytes_ += BytesOf(*graph);
  while (graphs_.size() > 0 && (std::cmp_greater_equal(graphs_.size(), options_.max_graphs) ||
                                bytes_ > options_.max_bytes)) {
    bytes_ -= BytesOf(*graphs_.TakeOldest());
  }
  graphs_.Put(graph->id, graph);
  return graph;
}

absl::StatusOr<std::shared_ptr<const Graph>> Registry::Find(const std::string& id) {
  const absl::MutexLock lock(mutex_);
  if (const auto* known = graphs_.Find(id)) return *known;
  return absl::NotFoundError(absl::StrCat("no graph has the id ", Quote(id), "; register it"));
}

absl::StatusOr<std::shared_ptr<const Graph>> Registry::OneOff(const v1::Graph& graph) {
  constexpr size_t kMostBytes = 4096;
  constexpr size_t kMostGraphs = 1024;
  const std::string text = graph.SerializeAsString();
  {
    const absl::ReaderMutexLock lock(one_offs_mutex_);
    if (const auto known = one_offs_.find(text); known != one_offs_.end()) return known->second;
  }
  ASSIGN_OR_RETURN(std::shared_ptr<const Graph> decoded, DecodeGraph(graph, GraphId(graph)));
  if (text.size() > kMostBytes) return decoded;
  const absl::MutexLock lock(one_offs_mutex_);
  if (one_offs_.size() == kMostGraphs) one_offs_.clear();
  return one_offs_.try_emplace(text, std::move(decoded)).first->second;
}

}  // namespace fuseline
