// Where a device's batches wait for their plans, or for another try.

#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "worker/job.h"
#include "worker/plan_cache.h"

namespace fuseline {

struct Ready {
  Batch batch;
  std::shared_ptr<LoadedPlan> plan;  // Null if it must be looked up.
};

// Not thread-safe.
class WaitingRoom {
 public:
  // Whether it is the first to wait for this plan.
  bool Park(const PlanKey& key, Batch batch);

  // Whether any job still waits for this plan. If none does, the next to park is the first again.
  bool StillWanted(const PlanKey& key);

  // Those that waited for this plan become ready, or leave.
  void Admit(const PlanKey& key, const std::shared_ptr<LoadedPlan>& plan);
  std::vector<Batch> TurnAway(const PlanKey& key);

  void PushFront(Batch batch) { ready_.push_front({std::move(batch)}); }

  // Offers `abandoned` the jobs of each batch first.
  std::optional<Ready> Pop(Abandoned& abandoned);

  // Offers it every job.
  void Sweep(Abandoned& abandoned);

  // Takes every job.
  Batch Evacuate();

  bool has_parked() const { return !parked_.empty(); }
  bool has_ready() const { return !ready_.empty(); }

 private:
  struct Waiting {
    Batch batch;
    std::shared_ptr<LoadedPlan> plan;
    bool whole = true;  // Otherwise the plan that it waited for is for other rows.

    void Offer(Abandoned& abandoned);
  };

  absl::flat_hash_map<PlanKey, std::vector<Waiting>> parked_;
  std::deque<Waiting> ready_;
};

}  // namespace fuseline
