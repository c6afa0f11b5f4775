// The protocol's system shared memory: regions that local clients register, and places in them.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/synchronization/mutex.h"
#include "inference/inference.pb.h"

namespace fuseline::oip {

using Parameters = google::protobuf::Map<std::string, inference::InferParameter>;

class Region;

// Some bytes of a region. They are read and written by system calls: through a mapping, a client
// that shrank its memory would crash the server.
struct Place {
  std::shared_ptr<const Region> region;
  int64_t offset = 0;
  int64_t bytes = 0;

  // Each fails if the region has been unregistered or has shrunk.
  absl::Status Read(char* to) const;
  absl::Status Write(const absl::Cord& contents) const;

  void Describe(Parameters& parameters) const;
};

// Thread-safe.
class Regions {
 public:
  absl::Status Register(const inference::SystemSharedMemoryRegisterRequest& request);
  // In these, an empty name stands for all.
  void Unregister(const std::string& name);
  absl::Status Describe(const std::string& name,
                        inference::SystemSharedMemoryStatusResponse* response) const;

  // The place that a tensor's parameters name.
  absl::StatusOr<Place> Find(const Parameters& parameters) const;

 private:
  mutable absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<Region>> regions_ ABSL_GUARDED_BY(mutex_);
};

bool NamesSharedMemory(const Parameters& parameters);

// From gRPC's name for it.
bool IsLocalPeer(std::string_view peer);

// The error for a caller who may not use shared memory.
absl::Status NoSharedMemory();

// Zero if it is absent. Clients send these as either type of integer.
absl::StatusOr<int64_t> CountIn(const Parameters& parameters, const std::string& key);

}  // namespace fuseline::oip
