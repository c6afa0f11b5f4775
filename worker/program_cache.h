// The costly one of a device's two caches: compiled programs, by their source.

#pragma once

#include <cstdint>
#include <filesystem>
#include <future>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "graph/lru_cache.h"
#include "worker/device.h"
#include "worker/disk_cache.h"

namespace fuseline {

// What to do about a program that is not in memory yet.
enum class IfCold : uint8_t { kCompile, kFail };  // The failure is UNAVAILABLE.

// Thread-safe.
class ProgramCache {
 public:
  ProgramCache(Device& device, const std::filesystem::path& folder);

  // Blocks while the program compiles. Callers that want the same source share one compile.
  absl::StatusOr<cl::Program> Get(const std::string& source, std::string_view own_options,
                                  IfCold if_cold);

 private:
  absl::StatusOr<cl::Program> Build(const std::string& key, const std::string& source,
                                    const std::string& options);

  Device& device_;
  std::string options_;
  DiskCache disk_;
  absl::Mutex mutex_;
  LruCache<std::string, std::shared_future<absl::StatusOr<cl::Program>>> programs_
      ABSL_GUARDED_BY(mutex_){1024};
};

}  // namespace fuseline
