// Runs batches on a device, for as long as its context lasts.

#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "worker/lane.h"
#include "worker/plan_cache.h"
#include "worker/self_test.h"
#include "worker/task_pool.h"
#include "worker/waiting_room.h"

namespace fuseline {

// A batch whose plan is not loaded yet waits aside while other threads compile it, and the device
// goes on with other batches. One that finds no memory is split, or makes room. One that fails
// otherwise goes back to the source. Thread-safe; Worker describes the methods that it shares.
class Runner {
 public:
  // `consumer` is what the source knows the device as. Throws cl::Error.
  Runner(Device& device, Consumer& consumer, BatchSource& source);

  // Runs batches on this thread. Returns OK after Stop, once it has answered every job that it
  // took, or else the reason that it was given up for.
  absl::Status Run();
  void Stop();

  // Takes no more jobs, and returns to the source all that it has, even while Run is stuck.
  void GiveUp(const absl::Status& reason);

  void Wake();
  void Sweep(Abandoned& abandoned);
  absl::Status Prepare(const std::shared_ptr<const Graph>& graph,
                       const std::vector<TensorType>& inputs);

  PlanCache& plans() { return plans_; }
  Staging& staging() { return *staging_; }

 private:
  bool HasNews() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool Sleep();
  int64_t BusyLanes() const;
  absl::Duration ShareClock(int64_t busy);
  void StartBatches();
  void FinishBatches();
  bool IsIdle();
  void Answer(Batch batch, std::vector<Outcome> outcomes);

  std::optional<Ready> NextReady();
  std::optional<Ready> NextParked();
  std::optional<Ready> NextNew();
  void Park(Batch batch, absl::Duration pause = {});
  absl::StatusOr<std::shared_ptr<LoadedPlan>> LoadMakingRoom(
      const std::shared_ptr<const Graph>& graph, const std::vector<TensorType>& inputs,
      IfCold if_cold);
  void LoadPlan(const PlanKey& key, const std::shared_ptr<const Graph>& graph, IfCold if_cold);

  void Recover(Batch batch, const absl::Status& failure);
  void RetryWithMoreRoom(Batch batch, const absl::Status& failure);
  void RetryElsewhere(Batch batch, const absl::Status& failure);
  void FreeIdleMemory();
  void CheckPulse();
  void Evacuate();

  Device& device_;
  Consumer& consumer_;
  BatchSource& source_;
  Pulse pulse_{device_};
  PlanCache plans_{device_};
  std::shared_ptr<Staging> staging_ = std::make_shared<Staging>(device_);
  std::deque<Lane> lanes_;

  // Run's thread alone uses these.
  std::array<absl::Duration, 2> began_;  // For each lane's batch, by ShareClock.
  absl::Duration share_;
  absl::Time last_reading_;
  absl::Duration last_gap_;
  bool parked_turn_ = true;  // The next batch comes from the waiting room, if that has one.

  std::atomic<bool> cramped_ = false;  // The next batch must have the device's memory to itself.
  std::atomic<int> cold_plans_ = 0;
  absl::Mutex making_room_;

  absl::Mutex mutex_;
  // These two are set only with the lock.
  std::atomic<bool> woken_ = true;
  std::atomic<bool> given_up_ = false;
  absl::Status reason_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  WaitingRoom waiting_ ABSL_GUARDED_BY(mutex_);

  // Last, so that they end before anything that they use.
  TaskPool answerers_;
  TaskPool compilers_;
  TaskPool planners_{2};
};

}  // namespace fuseline
