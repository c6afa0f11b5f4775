#pragma once

#include <functional>
#include <memory>

#include "absl/synchronization/notification.h"

namespace fuseline {

// Lets an owner wait for the calls that use it, including those that they start. Thread-safe.
class CallsInFlight {
 public:
  using Share = std::shared_ptr<void>;

  // A call keeps this for as long as it lasts. Once the owner waits, only a call may start another.
  Share Join() const { return shared_.lock(); }

  // Only once.
  void Await() {
    own_.reset();
    ended_.WaitForNotification();
  }

 private:
  absl::Notification ended_;
  std::shared_ptr<absl::Notification> own_{&ended_, std::mem_fn(&absl::Notification::Notify)};
  const std::weak_ptr<absl::Notification> shared_ = own_;
};

}  // namespace fuseline
