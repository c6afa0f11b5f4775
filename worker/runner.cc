#include "worker/runner.h"

#include <algorithm>
#include <iterator>
#include <thread>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace fuseline {
namespace {

// Memory that cannot be evicted is with other batches or loads, and returns when they end. Each try
// waits this much longer than the last.
constexpr absl::Duration kPauseForRoom = absl::Milliseconds(10);

int Cores() { return static_cast<int>(std::thread::hardware_concurrency()); }

void FailBatch(Batch batch, const absl::Status& status) {
  for (Job& job : batch) job.done(status);
}

}  // namespace

Runner::Runner(Device& device, Consumer& consumer, BatchSource& source)
    : device_(device),
      consumer_(consumer),
      source_(source),
      answerers_(std::clamp(Cores() / 2, 1, 8)),
      compilers_(std::max(4, Cores())) {
  // A CPU has no copy engines for a second lane to keep busy.
  for (int i = 0; i < (device.info.is_gpu ? 2 : 1); ++i) lanes_.emplace_back(device_, *staging_);
}

absl::Status Runner::Run() {
  while (Sleep()) {
    for (StartBatches(); BusyLanes() > 0 && !given_up_; StartBatches()) FinishBatches();
  }
  const absl::MutexLock lock(mutex_);
  return reason_;
}

void Runner::Stop() {
  plans_.StopCompiling();
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
}

void Runner::Wake() {
  const absl::MutexLock lock(mutex_);
  woken_ = true;
}

void Runner::Sweep(Abandoned& abandoned) {
  const absl::MutexLock lock(mutex_);
  waiting_.Sweep(abandoned);
}

bool Runner::HasNews() const {
  return woken_ || given_up_ || waiting_.has_ready() || (stopping_ && !waiting_.has_parked());
}

// Returns false once there will be no more work.
bool Runner::Sleep() {
  constexpr absl::Duration kIdle = absl::Seconds(30);
  // Waking a thread takes longer than a small batch, so while gaps are short it stays awake.
  // On a CPU that would take a caller's core.
  constexpr absl::Duration kShortGap = absl::Milliseconds(1);
  const absl::Time since = absl::Now();
  if (device_.info.is_gpu && last_gap_ < kShortGap) {
    while (!woken_ && absl::Now() - since < kShortGap) {
    }
  }
  const absl::Condition news(this, &Runner::HasNews);
  while (!mutex_.LockWhenWithTimeout(news, kIdle)) {
    mutex_.unlock();
    FreeIdleMemory();
    if (device_.info.is_gpu) CheckPulse();  // So that a request is not the first to find it gone.
  }
  last_gap_ = absl::Now() - since;
  const bool more = !given_up_ && (woken_ || waiting_.has_ready());
  mutex_.unlock();
  return more;
}

int64_t Runner::BusyLanes() const { return std::ranges::count_if(lanes_, &Lane::busy); }

// Lanes that are busy together share the device, so each is charged its part of the time. `busy`
// is how many were since the last reading.
absl::Duration Runner::ShareClock(int64_t busy) {
  const absl::Time now = absl::Now();
  const absl::Duration elapsed = now - std::exchange(last_reading_, now);
  if (busy == 0) return share_;
  device_.counters->busy_nanoseconds += absl::ToInt64Nanoseconds(elapsed);
  return share_ += elapsed / busy;
}

void Runner::StartBatches() {
  for (size_t i = 0; i < lanes_.size(); ++i) {
    while (!lanes_[i].busy() && !given_up_) {
      if (cramped_) {
        if (BusyLanes() > 0) return;
        cramped_ = false;
        parked_turn_ = true;
        FreeIdleMemory();
      }
      std::optional<Ready> next = NextReady();
      if (!next) return;
      began_[i] = ShareClock(BusyLanes());
      const absl::Status started = lanes_[i].Start(std::move(next->batch), std::move(next->plan));
      if (!started.ok()) Recover(lanes_[i].Release(), started);
    }
  }
}

// A GPU is polled, which sees the end of a batch tens of microseconds before a callback would and
// leaves this thread free to fill the other lane. On a CPU, polling would take a kernel's core.
void Runner::FinishBatches() {
  for (size_t i = 0; i < lanes_.size(); ++i) {
    if (!lanes_[i].busy() || (device_.info.is_gpu && !lanes_[i].IsDone())) continue;
    absl::StatusOr<std::vector<Outcome>> outcomes = lanes_[i].Finish();
    const absl::Duration time = ShareClock(BusyLanes()) - began_[i];
    Batch batch = lanes_[i].Release();
    if (!outcomes.ok()) {
      Recover(std::move(batch), outcomes.status());
    } else if (!batch.empty()) {
      source_.Record(consumer_, batch, time);
      Answer(std::move(batch), *std::move(outcomes));
    }
  }
}

// Calls no driver, which might never return.
bool Runner::IsIdle() {
  if (BusyLanes() > 0) return false;
  std::optional<Ready> next = NextNew();
  const absl::MutexLock lock(mutex_);
  if (next) {
    waiting_.PushFront(std::move(next->batch));
    parked_turn_ = true;
  }
  return !waiting_.has_ready();
}

void Runner::Answer(Batch batch, std::vector<Outcome> outcomes) {
  // Sending an answer takes longer than starting a small batch, but so does waking a thread.
  if (batch.size() == 1 && batch[0].signature->transfer_bytes < kLargeTensorBytes && IsIdle()) {
    batch[0].done(std::move(outcomes[0]));
    return;
  }
  constexpr size_t kAnswersPerTask = 32;
  const size_t size = batch.size();
  const auto shared = std::make_shared<std::pair<Batch, std::vector<Outcome>>>(std::move(batch),
                                                                               std::move(outcomes));
  for (size_t first = 0; first < size; first += kAnswersPerTask) {
    answerers_.Schedule([shared, first, end = std::min(first + kAnswersPerTask, size)] {
      for (size_t j = first; j < end; ++j) {
        std::exchange(shared->first[j], {}).done(std::move(shared->second[j]));
      }
    });
  }
}

// Those that were parked take turns with new ones, which may be more urgent.
std::optional<Ready> Runner::NextReady() {
  while (true) {
    const bool parked = std::exchange(parked_turn_, !parked_turn_);
    std::optional<Ready> next = parked ? NextParked() : NextNew();
    if (!next) next = parked ? NextNew() : NextParked();
    if (!next) return std::nullopt;
    if (next->plan == nullptr) next->plan = plans_.Find(PlanKeyOf(next->batch));
    if (next->plan != nullptr) return next;
    Park(std::move(next->batch));
  }
}

std::optional<Ready> Runner::NextParked() {
  Abandoned abandoned(absl::Now());
  const absl::MutexLock lock(mutex_);
  return waiting_.Pop(abandoned);
}

std::optional<Ready> Runner::NextNew() {
  if (given_up_ || !woken_.exchange(false)) return std::nullopt;
  std::optional<Batch> batch = source_.Take(consumer_);
  if (!batch) return std::nullopt;
  Wake();  // The source may have more.
  return Ready{*std::move(batch)};
}

// Most new plans need no new program, and must not queue behind those that do.
void Runner::Park(Batch batch, absl::Duration pause) {
  PlanKey key = PlanKeyOf(batch);
  std::shared_ptr<const Graph> graph = batch[0].graph;
  mutex_.lock();
  const bool first = waiting_.Park(key, std::move(batch));
  mutex_.unlock();
  if (given_up_) Evacuate();
  if (!first) return;
  TaskPool& pool = pause > absl::ZeroDuration() ? compilers_ : planners_;
  pool.Schedule([this, pause, key = std::move(key), graph = std::move(graph)] {
    absl::SleepFor(pause);
    LoadPlan(key, graph, IfCold::kFail);
  });
}

void Runner::LoadPlan(const PlanKey& key, const std::shared_ptr<const Graph>& graph,
                      IfCold if_cold) {
  if (const absl::MutexLock lock(mutex_); !waiting_.StillWanted(key)) return;
  absl::StatusOr<std::shared_ptr<LoadedPlan>> plan = LoadMakingRoom(graph, key.second, if_cold);
  if (absl::IsUnavailable(plan.status())) {
    if (++cold_plans_ <= device_.options.max_cold_plans) {
      compilers_.Schedule([this, key, graph] {
        LoadPlan(key, graph, IfCold::kCompile);
        --cold_plans_;
      });
      return;
    }
    --cold_plans_;
    plan = Overloaded(absl::StrCat("kernels are compiling for ", device_.options.max_cold_plans,
                                   " other graphs or shapes, which is the limit (--max-compiles)"));
  }
  // If the context is gone, the jobs are not to blame.
  if (absl::IsInternal(plan.status()) && !given_up_) CheckPulse();
  absl::ReleasableMutexLock lock(mutex_);
  if (given_up_) {
    lock.Release();
    Evacuate();
    return;
  }
  if (plan.ok()) {
    waiting_.Admit(key, *plan);
    return;
  }
  std::vector<Batch> batches = waiting_.TurnAway(key);
  lock.Release();
  const bool too_large = absl::IsResourceExhausted(plan.status()) && !IsOverloaded(plan.status()) &&
                         !IsOutOfMemory(plan.status());
  for (Batch& batch : batches) {
    too_large ? RetryWithMoreRoom(std::move(batch), plan.status())
              : FailBatch(std::move(batch), plan.status());
  }
}

absl::StatusOr<std::shared_ptr<LoadedPlan>> Runner::LoadMakingRoom(
    const std::shared_ptr<const Graph>& graph, const std::vector<TensorType>& inputs,
    IfCold if_cold) {
  absl::StatusOr<std::shared_ptr<LoadedPlan>> plan = plans_.Load(graph, inputs, if_cold);
  // One at a time, or each might take a part of what any of them needs.
  const absl::MutexLockMaybe turn(IsOutOfMemory(plan.status()) ? &making_room_ : nullptr);
  for (int i = 0; i < Job::kMostShortages && IsOutOfMemory(plan.status()) && !given_up_; ++i) {
    FreeIdleMemory();
    if (i > 0 && !plans_.Evict(graph->id)) absl::SleepFor(kPauseForRoom * i);
    plan = plans_.Load(graph, inputs, if_cold);
  }
  return plan;
}

absl::Status Runner::Prepare(const std::shared_ptr<const Graph>& graph,
                             const std::vector<TensorType>& inputs) {
  const absl::Status status = LoadMakingRoom(graph, inputs, IfCold::kCompile).status();
  if (absl::IsInternal(status) && !given_up_) CheckPulse();
  return given_up_ ? absl::OkStatus() : status;
}

void Runner::Recover(Batch batch, const absl::Status& failure) {
  if (batch.empty()) return;
  if (absl::IsResourceExhausted(failure)) {
    RetryWithMoreRoom(std::move(batch), failure);
    return;
  }
  LOG_EVERY_N_SEC(WARNING, 1) << "device " << device_.info.index
                              << ": a batch failed: " << failure.message();
  RetryElsewhere(std::move(batch), failure);
  CheckPulse();
}

// The cheapest remedy first: smaller batches, then idle memory, and last other graphs' constants.
void Runner::RetryWithMoreRoom(Batch batch, const absl::Status& failure) {
  const int shortages = batch.size() == 1 ? ++batch[0].shortages : 0;
  if (shortages > (IsOutOfMemory(failure) ? Job::kMostShortages : 1)) {
    FailBatch(std::move(batch), failure);
    return;
  }
  ++device_.counters->retries;
  if (shortages > 1 && !plans_.Evict(batch[0].graph->id)) {
    Park(std::move(batch), kPauseForRoom * shortages);
    return;
  }
  const auto middle = batch.begin() + (std::ssize(batch) + 1) / 2;
  Batch rest(std::make_move_iterator(middle), std::make_move_iterator(batch.end()));
  batch.erase(middle, batch.end());
  cramped_ = true;
  {
    const absl::MutexLock lock(mutex_);
    waiting_.PushFront(std::move(rest));
    waiting_.PushFront(std::move(batch));
  }
  if (given_up_) Evacuate();
}

// A job that meets a second fault may well be their cause, and gets no further device to spoil.
void Runner::RetryElsewhere(Batch batch, const absl::Status& failure) {
  Batch again;
  for (Job& job : batch) {
    if (std::exchange(job.suspect, true)) {
      job.done(absl::InternalError(absl::StrCat("a device failed twice: ", failure.message())));
    } else {
      again.push_back(std::move(job));
    }
  }
  if (!again.empty()) ++device_.counters->retries;
  source_.Return(consumer_, std::move(again));
}

void Runner::FreeIdleMemory() {
  for (Lane& lane : lanes_) lane.Trim();
  staging_->Trim();
}

void Runner::CheckPulse() {
  if (const absl::Status pulse = pulse_.Check(); !pulse.ok()) GiveUp(pulse);
}

void Runner::Evacuate() {
  mutex_.lock();
  Batch waiting = waiting_.Evacuate();
  mutex_.unlock();
  source_.Return(consumer_, std::move(waiting));
}

void Runner::GiveUp(const absl::Status& reason) {
  {
    const absl::MutexLock lock(mutex_);
    if (!given_up_.exchange(true)) reason_ = reason;
  }
  plans_.StopCompiling();
  Evacuate();
  for (Lane& lane : lanes_) RetryElsewhere(lane.Reclaim(), reason);
}

}  // namespace fuseline
