// Compiles in other processes. A driver compiles one program at a time in each process, and may
// hold up that process's launches meanwhile.

#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "worker/device_info.h"

namespace fuseline {

struct Device;

// Thread-safe. Child processes start when they are needed, and end after a few idle seconds.
class Compiler {
 public:
  explicit Compiler(const Device& device);
  ~Compiler();

  // The program's binary. Where no child gives one, this process compiles. Blocks, and throws
  // cl::Error; a cl::BuildError has the compiler's log.
  std::string Compile(const std::string& source, const std::string& options);

 private:
  class Child;

  void EndIdleChildren();

  const Device& device_;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<Child>> idle_ ABSL_GUARDED_BY(mutex_);
  int busy_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;  // Last, so that it ends before anything that it uses.
};

// What such a child runs: compiles for the one device chosen, until its parent hangs up.
absl::Status ServeCompiles(const DeviceOptions& options);

}  // namespace fuseline
