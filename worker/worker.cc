#include "worker/worker.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <thread>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "kernels/probe.h"
#include "worker/lane.h"
#include "worker/plan_cache.h"
#include "worker/task_pool.h"

namespace fuseline {
namespace {

absl::Status RunProbe(Device& device, const std::filesystem::path& kernel_cache) {
  const Probe probe = MakeMatrixProbe();
  PlanCache plans(device, kernel_cache);
  ASSIGN_OR_RETURN(std::shared_ptr<LoadedPlan> plan, plans.Load(probe.graph, {}));
  ASSIGN_OR_RETURN(auto signature, InferSignature(*probe.graph, {}));
  absl::Status verdict;
  Batch batch(1);
  batch[0] = {.graph = probe.graph, .signature = std::move(signature)};
  batch[0].done = [&](const absl::StatusOr<Outcome>& failure) { verdict = failure.status(); };
  const auto staging = std::make_shared<Staging>(device);
  Lane lane(device, *staging);
  lane.Start(std::move(batch), std::move(plan));
  const Lane::Finished finished = lane.busy() ? lane.Finish() : Lane::Finished();
  if (verdict.ok() && finished.outcomes[0].outputs[0] != probe.expected.data) {
    verdict = absl::InternalError("its product was wrong");
  }
  staging->Trim();
  return verdict;
}

int Cores() { return static_cast<int>(std::thread::hardware_concurrency()); }

class DeviceWorker final : public Worker {
 public:
  DeviceWorker(std::unique_ptr<Device> device, const DeviceOptions& options, BatchSource& source)
      : device_(std::move(device)),
        source_(source),
        plans_(*device_, options.kernel_cache),
        compilers_(std::max(4, Cores())) {
    // A CPU has no copy engines for a second lane to keep busy.
    for (int i = 0; i < (info().is_gpu ? 2 : 1); ++i) lanes_.emplace_back(*device_, *staging_);
    thread_ = std::jthread([this] { Run(); });
  }

  ~DeviceWorker() override {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }

  const DeviceInfo& info() const override { return device_->info; }
  const DeviceCounters& counters() const override { return device_->counters; }

  void Wake() override {
    const absl::MutexLock lock(mutex_);
    woken_ = true;
  }

  absl::StatusOr<absl::Cord> Stage(int64_t bytes,
                                   absl::FunctionRef<absl::Status(char*)> fill) override {
    return Guarded([&]() -> absl::StatusOr<absl::Cord> {
      const Staging::Loan block = staging_->Borrow(bytes);
      RETURN_IF_ERROR(fill(block->data()));
      return CordOf(block, {block->data(), static_cast<size_t>(bytes)});
    });
  }

  // On a CPU, the one copy is into the arena. An input that fails here still goes the slower way.
  void Stage(Job& job) override {
    for (absl::Cord& input : job.inputs) {
      const int64_t bytes = std::ssize(input);
      if (!info().is_gpu || bytes < kLargeTensorBytes || staging_->Holds(input)) continue;
      input = Stage(bytes, [&](char* to) {
                std::ignore = absl::CopyCordToSpan(input, {to, input.size()});
                return absl::OkStatus();
              }).value_or(input);
    }
  }

  void Sweep(Abandoned& abandoned) override {
    const absl::MutexLock lock(mutex_);
    for (auto& [key, waiting] : parked_) {
      for (Ready& each : waiting) each.Offer(abandoned);
    }
    for (Ready& each : ready_) each.Offer(abandoned);
  }

  absl::Status Prepare(const std::shared_ptr<const Graph>& graph,
                       const std::vector<TensorType>& inputs) override {
    return plans_.Load(graph, inputs).status();
  }

  void FreeDeadGraphs() override { plans_.DropPlansOfDeadGraphs(); }

 private:
  struct Ready {
    Batch batch;
    std::shared_ptr<LoadedPlan> plan;
    bool whole = true;  // Otherwise the plan that it waited for is for other rows.

    void Offer(Abandoned& abandoned) {
      if (std::erase_if(batch, [&](Job& job) { return abandoned.Claim(job); }) > 0) whole = false;
    }
  };

  void Run() {
    while (Sleep()) {
      for (StartBatches(); BusyLanes() > 0; StartBatches()) FinishBatches();
    }
  }

  bool HasNews() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return woken_ || !ready_.empty() || (stopping_ && parked_.empty());
  }

  // Returns false once there will be no more work.
  bool Sleep() {
    constexpr absl::Duration kIdle = absl::Seconds(30);
    // Waking a thread takes longer than a small batch, so while gaps are short it stays awake.
    // On a CPU that would take a caller's core.
    constexpr absl::Duration kShortGap = absl::Milliseconds(1);
    const absl::Time since = absl::Now();
    if (info().is_gpu && last_gap_ < kShortGap) {
      while (!woken_ && absl::Now() - since < kShortGap) {
      }
    }
    const absl::Condition news(this, &DeviceWorker::HasNews);
    while (!mutex_.LockWhenWithTimeout(news, kIdle)) {
      mutex_.unlock();
      staging_->Trim();
    }
    last_gap_ = absl::Now() - since;
    const bool more = woken_ || !ready_.empty();
    mutex_.unlock();
    return more;
  }

  void StartBatches() {
    for (size_t i = 0; i < lanes_.size(); ++i) {
      while (!lanes_[i].busy()) {
        std::optional<Ready> next = NextReady();
        if (!next) return;
        began_[i] = ShareClock(BusyLanes());
        lanes_[i].Start(std::move(next->batch), std::move(next->plan));
      }
    }
  }

  int64_t BusyLanes() const { return std::ranges::count_if(lanes_, &Lane::busy); }

  // Lanes that are busy together share the device, so each is charged its part of the time. `busy`
  // is how many were since the last reading.
  absl::Duration ShareClock(int64_t busy) {
    const absl::Time now = absl::Now();
    const absl::Duration elapsed = now - std::exchange(last_reading_, now);
    if (busy == 0) return share_;
    device_->counters.busy_nanoseconds += absl::ToInt64Nanoseconds(elapsed);
    return share_ += elapsed / busy;
  }

  // A GPU is polled, which sees the end of a batch tens of microseconds before a callback would and
  // leaves this thread free to fill the other lane. On a CPU, polling would take a kernel's core.
  void FinishBatches() {
    for (size_t i = 0; i < lanes_.size(); ++i) {
      if (!lanes_[i].busy() || (info().is_gpu && !lanes_[i].IsDone())) continue;
      Lane::Finished finished = lanes_[i].Finish();
      const absl::Duration time = ShareClock(BusyLanes() + 1) - began_[i];
      if (finished.batch.empty()) continue;
      source_.Record(*this, finished.batch, time);
      Answer(std::move(finished));
    }
  }

  void Answer(Lane::Finished finished) {
    auto& [batch, outcomes] = finished;
    // Sending an answer takes longer than starting a small batch, but so does waking a thread.
    if (batch.size() == 1 && batch[0].signature->transfer_bytes < kLargeTensorBytes) {
      StartBatches();
      if (BusyLanes() == 0) {
        batch[0].done(std::move(outcomes[0]));
        return;
      }
    }
    constexpr size_t kAnswersPerTask = 32;
    const auto shared = std::make_shared<Lane::Finished>(std::move(finished));
    for (size_t first = 0; first < shared->batch.size(); first += kAnswersPerTask) {
      answerers_.Schedule([shared, first] {
        for (size_t j = first; j < std::min(first + kAnswersPerTask, shared->batch.size()); ++j) {
          std::exchange(shared->batch[j], {}).done(std::move(shared->outcomes[j]));
        }
      });
    }
  }

  std::optional<Ready> NextReady() {
    while (std::optional<Ready> next = NextBatch()) {
      if (next->plan == nullptr) next->plan = plans_.Find(PlanKeyOf(next->batch));
      if (next->plan != nullptr) return next;
      Park(std::move(next->batch));
    }
    return std::nullopt;
  }

  // Those that were parked take turns with new ones, which may be more urgent.
  std::optional<Ready> NextBatch() {
    parked_first_ = !parked_first_;
    std::optional<Ready> next = parked_first_ ? NextParked() : NextNew();
    if (next) return next;
    return parked_first_ ? NextNew() : NextParked();
  }

  std::optional<Ready> NextParked() {
    while (std::optional<Ready> parked = PopReady()) {
      Abandoned abandoned(absl::Now());
      parked->Offer(abandoned);
      if (!std::exchange(parked->whole, true)) parked->plan = nullptr;
      if (!parked->batch.empty()) return parked;
    }
    return std::nullopt;
  }

  // It has no plan yet.
  std::optional<Ready> NextNew() {
    if (!woken_.exchange(false)) return std::nullopt;
    std::optional<Batch> batch = source_.Take(*this);
    if (!batch) return std::nullopt;
    Wake();  // The source may have more.
    return Ready{*std::move(batch)};
  }

  std::optional<Ready> PopReady() {
    const absl::MutexLock lock(mutex_);
    if (ready_.empty()) return std::nullopt;
    Ready ready = std::move(ready_.front());
    ready_.pop_front();
    return ready;
  }

  // Most new plans need no new program, and must not queue behind those that do.
  void Park(Batch batch) {
    PlanKey key = PlanKeyOf(batch);
    const absl::MutexLock lock(mutex_);
    std::vector<Ready>& waiting = parked_[key];
    if (waiting.empty()) {
      planners_.Schedule([this, key = std::move(key), graph = batch[0].graph] {
        const auto plan = plans_.Load(graph, key.second, IfCold::kFail);
        if (absl::IsUnavailable(plan.status())) {
          compilers_.Schedule([this, key, graph] { Unpark(key, plans_.Load(graph, key.second)); });
        } else {
          Unpark(key, plan);
        }
      });
    }
    waiting.push_back({std::move(batch)});
  }

  void Unpark(const PlanKey& key, const absl::StatusOr<std::shared_ptr<LoadedPlan>>& plan) {
    absl::ReleasableMutexLock lock(mutex_);
    std::vector<Ready> waiting = std::move(parked_.extract(key).mapped());
    if (plan.ok()) {
      for (Ready& each : waiting) ready_.push_back({std::move(each.batch), *plan, each.whole});
      return;
    }
    lock.Release();
    for (Ready& each : waiting) FailBatch(std::move(each.batch), plan.status());
  }

  std::unique_ptr<Device> device_;
  BatchSource& source_;
  PlanCache plans_;
  std::shared_ptr<Staging> staging_ = std::make_shared<Staging>(*device_);
  // The worker's thread alone uses these.
  std::deque<Lane> lanes_;
  std::array<absl::Duration, 2> began_;  // For each lane's batch, by ShareClock.
  absl::Duration share_;
  absl::Time last_reading_;
  absl::Duration last_gap_;
  bool parked_first_ = false;

  absl::Mutex mutex_;
  std::atomic<bool> woken_ = true;  // Set only with the lock.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  absl::flat_hash_map<PlanKey, std::vector<Ready>> parked_ ABSL_GUARDED_BY(mutex_);
  std::deque<Ready> ready_ ABSL_GUARDED_BY(mutex_);

  TaskPool answerers_{std::clamp(Cores() / 2, 1, 8)};
  TaskPool compilers_;
  TaskPool planners_{2};
  std::jthread thread_;  // Last, so that it ends before anything that it uses.
};

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<Worker>>> StartWorkers(const DeviceOptions& options,
                                                                  BatchSource& source) {
  ASSIGN_OR_RETURN(std::vector<std::unique_ptr<Device>> devices, OpenDevices(options));
  return Guarded([&]() -> absl::StatusOr<std::vector<std::unique_ptr<Worker>>> {
    std::vector<std::unique_ptr<Worker>> workers;
    for (std::unique_ptr<Device>& device : devices) {
      for (Target& target = device->info.target; target.has_tensor_cores();) {
        absl::Status probe = RunProbe(*device, options.kernel_cache);
        if (probe.ok()) break;
        if (options.main_loop) return probe;
        LOG(WARNING) << device->info.name << " will not run the " << NameOf(target.loop)
                     << " loop, which failed its check: " << probe.message();
        target.loop = target.loop == MainLoop::kHopper ? MainLoop::kAmpere : MainLoop::kPortable;
        device->context = cl::Context(device->handle);  // A fault may have spoiled the old one.
      }
      workers.push_back(std::make_unique<DeviceWorker>(std::move(device), options, source));
    }
    return workers;
  });
}

}  // namespace fuseline
