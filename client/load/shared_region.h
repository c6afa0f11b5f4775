// System shared memory that is registered with an Open Inference server.

#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/load/inference_channels.h"

namespace fuseline {

class SharedRegion {
 public:
  // Only the same user's processes can open it. `channels` must outlive it.
  static absl::StatusOr<std::unique_ptr<SharedRegion>> Create(InferenceChannels& channels,
                                                              size_t bytes, absl::Duration timeout);

  SharedRegion(const SharedRegion&) = delete;
  SharedRegion& operator=(const SharedRegion&) = delete;
  // Unregisters it.
  ~SharedRegion();

  const std::string& name() const { return name_; }
  char* data() const { return data_; }

 private:
  SharedRegion(InferenceChannels& channels, std::string name, char* data, size_t bytes)
      : channels_(channels), name_(std::move(name)), data_(data), bytes_(bytes) {}

  InferenceChannels& channels_;
  const std::string name_;
  char* const data_;
  const size_t bytes_;
};

}  // namespace fuseline
