// Checks that a device runs kernels, and that its tensor-core loop is right.

#pragma once

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "worker/device.h"

namespace fuseline {

// Drivers' error codes do not tell a failed launch from a lost context. This does. Thread-safe.
class Pulse {
 public:
  explicit Pulse(Device& device) : device_(device) {}

  // Blocks. A want of memory, or a compiler that fails, is no sign of a lost context.
  absl::Status Check();

 private:
  Device& device_;
  absl::Mutex mutex_;
  cl::Kernel kernel_ ABSL_GUARDED_BY(mutex_);
};

// Steps down from a tensor-core loop that gives a wrong product to the next, unless it was chosen.
absl::Status SettleMainLoop(Device& device);

}  // namespace fuseline
