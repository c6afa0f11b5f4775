// The graphs that a client has registered, for replicas that lack them.

#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/cord.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "grpcpp/support/byte_buffer.h"

namespace fuseline {

// A balancer sends a repeated call to the next replica, and never to the one that lacked the graph.
// So while a graph keeps being missed, ever more of the following calls carry it too. Thread-safe.
class KeptGraphs {
 public:
  // `graph` is serialized.
  void Add(const std::string& id, const absl::Cord& graph);

  // These give a serialized ExecuteRequest with the graph in the place of its id: after a server
  // did not find the graph, if it is here; and before a call, if that should carry it.
  std::optional<grpc::ByteBuffer> AfterMiss(const std::string& id, const grpc::ByteBuffer& request);
  std::optional<grpc::ByteBuffer> Before(const std::string& id, const grpc::ByteBuffer& request);

 private:
  struct Entry {
    grpc::ByteBuffer target;
    absl::Time last_miss = absl::InfinitePast();
    int run = 0;  // Of carriers after that miss.
    int carriers = 0;
  };

  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::atomic<int> carriers_ = 0;  // Of all entries.
};

}  // namespace fuseline
