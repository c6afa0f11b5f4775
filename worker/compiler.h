// Compiles in other processes. A driver compiles one program at a time in each process, and may
// hold up that process's launches meanwhile.

#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace fuseline {

struct Device;

// Thread-safe. Child processes start when they are needed, and end after a few idle seconds.
class Compiler {
 public:
  explicit Compiler(const Device& device);
  ~Compiler();

  // The program's binary, or else the compiler's log. Blocks. A compiler that crashes or hangs
  // takes only a child with it; this process compiles only if no child can start.
  absl::StatusOr<std::string> Compile(const std::string& source, const std::string& options);

  bool has_children() const;

  // Fails the children's compiles, present and future.
  void Stop();
  bool stopped() const { return stopped_; }

 private:
  class Child;

  std::unique_ptr<Child> Hire();
  void Dismiss(std::unique_ptr<Child> child, bool fit);
  void EndIdleChildren();

  const Device& device_;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<Child>> idle_ ABSL_GUARDED_BY(mutex_);
  std::vector<const Child*> busy_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> stopped_ = false;  // Set only with the lock.
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;  // Last, so that it ends before anything that it uses.
};

// What such a child runs: compiles for the device of this index, until its parent hangs up.
absl::Status ServeCompiles(const std::string& device_index);

}  // namespace fuseline
