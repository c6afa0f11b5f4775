#include "client/kept_graphs.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "fuseline/v1/service.pb.h"
#include "proto/wire.h"

namespace fuseline {
namespace {

constexpr int kLongestRun = 63;
constexpr absl::Duration kMemory = absl::Minutes(1);

// Of two messages that are joined, the second's target counts.
std::optional<grpc::ByteBuffer> Join(const grpc::ByteBuffer& request,
                                     const grpc::ByteBuffer& target) {
  std::vector<grpc::Slice> slices;
  std::vector<grpc::Slice> more;
  if (!request.Dump(&slices).ok() || !target.Dump(&more).ok()) return std::nullopt;
  slices.insert(slices.end(), more.begin(), more.end());
  return grpc::ByteBuffer(slices.data(), slices.size());
}

}  // namespace

void KeptGraphs::Add(const std::string& id, const absl::Cord& graph) {
  v1::ExecuteRequest keep;
  keep.set_keep_graph(true);
  absl::Cord target = keep.SerializeAsCord();
  AppendField(v1::ExecuteRequest::kGraphFieldNumber, graph, target);
  const Entry entry = {ToByteBuffer(target)};
  const absl::MutexLock lock(mutex_);
  entries_.try_emplace(id, entry);
}

std::optional<grpc::ByteBuffer> KeptGraphs::AfterMiss(const std::string& id,
                                                      const grpc::ByteBuffer& request) {
  const absl::Time now = absl::Now();
  const absl::MutexLock lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end()) return std::nullopt;
  Entry& entry = found->second;
  const bool again = now - std::exchange(entry.last_miss, now) < kMemory;
  entry.run = again ? std::min(2 * entry.run + 1, kLongestRun) : 0;
  carriers_ += entry.run - std::exchange(entry.carriers, entry.run);
  return Join(request, entry.target);
}

std::optional<grpc::ByteBuffer> KeptGraphs::Before(const std::string& id,
                                                   const grpc::ByteBuffer& request) {
  if (carriers_ == 0) return std::nullopt;
  const absl::MutexLock lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second.carriers == 0) return std::nullopt;
  --found->second.carriers;
  --carriers_;
  return Join(request, found->second.target);
}

}  // namespace fuseline
