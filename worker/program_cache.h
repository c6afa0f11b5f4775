// The costly one of a device's two caches: compiled programs, by their source.

#pragma once

#include <cstdint>
#include <future>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "graph/lru_cache.h"
#include "worker/compiler.h"
#include "worker/device.h"
#include "worker/disk_cache.h"
#include "worker/task_pool.h"

namespace fuseline {

// What to do about a program that is not built yet.
enum class IfCold : uint8_t { kCompile, kFail };  // The failure is UNAVAILABLE.

// A program that may not be built yet.
struct Program {
  std::string digest;  // Of all that decides its code.
  // The first thread to wait for it builds it, so a caller never queues behind other programs.
  // Not valid if it is cold, and was not to be compiled.
  std::shared_future<absl::StatusOr<cl::Program>> built;
};

// Thread-safe.
class ProgramCache {
 public:
  explicit ProgramCache(Device& device);

  // Never blocks: a new program starts to build in the background, once for all who ask for it.
  Program Request(const std::string& source, std::string_view own_options, IfCold if_cold);

  // From here on, programs that are not built yet fail at once.
  void StopCompiling() { compiler_.Stop(); }

 private:
  absl::StatusOr<cl::Program> Build(const std::string& digest, const std::string& source,
                                    const std::string& options);
  void Forget(const std::string& digest);

  Device& device_;
  std::string options_;
  DiskCache disk_;
  Compiler compiler_;
  absl::Mutex building_;
  absl::Mutex mutex_;
  LruCache<std::string, Program> programs_ ABSL_GUARDED_BY(mutex_){1024};  // By digest.
  TaskPool builders_;  // Last, so that it ends before anything that it uses.
};

}  // namespace fuseline
