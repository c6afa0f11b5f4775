#include "worker/job.h"

#include <algorithm>
#include <utility>

namespace fuseline {
namespace {

constexpr std::string_view kOverloaded = "fuseline/overloaded";

}  // namespace

absl::Status Overloaded(std::string_view message) {
  absl::Status status = absl::ResourceExhaustedError(message);
  status.SetPayload(kOverloaded, {});
  return status;
}

bool IsOverloaded(const absl::Status& status) { return status.GetPayload(kOverloaded).has_value(); }

absl::Status Patience::At(absl::Time now) const {
  if (deadline <= now) return absl::DeadlineExceededError("the deadline passed in the queue");
  if (cancelled != nullptr && *cancelled) return absl::CancelledError("the caller has gone");
  return absl::OkStatus();
}

Abandoned::~Abandoned() {
  for (auto& [job, reason] : claimed_) job.done(reason);
}

bool Abandoned::Claim(Job& job, absl::Duration margin) {
  absl::Status reason = job.patience.At(now_ + margin);
  if (reason.ok()) {
    next_deadline_ = std::min(next_deadline_, job.patience.deadline);
    return false;
  }
  Add(std::move(job), std::move(reason));
  return true;
}

}  // namespace fuseline
