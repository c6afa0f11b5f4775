#include "worker/worker.h"

#include <atomic>
#include <string>
#include <thread>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "worker/runner.h"
#include "worker/self_test.h"

namespace fuseline {
namespace {

// One thread runs a Runner, and a new one whenever that loses its context. Another watches it.
class DeviceWorker final : public Worker {
 public:
  DeviceWorker(std::unique_ptr<Device> device, BatchSource& source, std::function<void()> changed)
      : device_(std::move(device)),
        source_(source),
        changed_(std::move(changed)),
        watcher_([this] { Watch(); }) {}

  ~DeviceWorker() override {
    stopping_.Notify();
    if (const std::shared_ptr<Runner> runner = Current()) runner->Stop();
  }

  // Throws cl::Error.
  void Start() {
    Install();
    thread_ = std::jthread([this] { Run(); });
  }

  const DeviceInfo& info() const override { return device_->info; }
  const DeviceCounters& counters() const override { return *device_->counters; }
  Health health() const override { return health_; }

  void Wake() override {
    if (const std::shared_ptr<Runner> runner = Current()) runner->Wake();
  }

  absl::StatusOr<absl::Cord> Stage(int64_t bytes,
                                   absl::FunctionRef<absl::Status(char*)> fill) override {
    if (const Staging::Loan block = bytes < kLargeTensorBytes ? nullptr : Borrow(bytes)) {
      RETURN_IF_ERROR(fill(block->data()));
      return CordOf(block, {block->data(), static_cast<size_t>(bytes)});
    }
    std::string plain(bytes, '\0');
    RETURN_IF_ERROR(fill(plain.data()));
    return absl::Cord(std::move(plain));
  }

  // On a CPU, the one copy is into the arena.
  void Stage(Job& job) override {
    const std::shared_ptr<Runner> runner = info().is_gpu ? Current() : nullptr;
    for (absl::Cord& input : job.inputs) {
      const int64_t bytes = std::ssize(input);
      if (runner == nullptr || bytes < kLargeTensorBytes || runner->staging().Holds(input))
        continue;
      if (const Staging::Loan block = Borrow(bytes)) {
        const size_t copied = absl::CopyCordToSpan(input, {block->data(), input.size()});
        input = CordOf(block, {block->data(), copied});
      }
    }
  }

  void Sweep(Abandoned& abandoned) override {
    if (const std::shared_ptr<Runner> runner = Current()) runner->Sweep(abandoned);
  }

  absl::Status Prepare(const std::shared_ptr<const Graph>& graph,
                       const std::vector<TensorType>& inputs) override {
    const std::shared_ptr<Runner> runner = Healthy();
    return runner == nullptr ? absl::OkStatus() : runner->Prepare(graph, inputs);
  }

  void FreeDeadGraphs() override {
    if (const std::shared_ptr<Runner> runner = Healthy()) runner->plans().DropPlansOfDeadGraphs();
  }

  void GiveUp(const absl::Status& reason) override {
    Become(Health::kFailed, reason);
    if (const std::shared_ptr<Runner> runner = Current()) runner->GiveUp(reason);
  }

 private:
  std::shared_ptr<Runner> Current() {
    const absl::MutexLock lock(mutex_);
    return shared_;
  }

  // For calls that reach the driver, and might never return from one that hangs.
  std::shared_ptr<Runner> Healthy() { return health_ == Health::kHealthy ? Current() : nullptr; }

  // Null if there is none to be had.
  Staging::Loan Borrow(int64_t bytes) {
    const std::shared_ptr<Runner> runner = Healthy();
    if (runner == nullptr) return nullptr;
    return Guarded(
               [&]() -> absl::StatusOr<Staging::Loan> { return runner->staging().Borrow(bytes); })
        .value_or(nullptr);
  }

  void Become(Health health, const absl::Status& reason = {}) {
    const Health before = health_.exchange(health);
    if (before == health) return;
    if (health == Health::kHealthy) {
      LOG(INFO) << "device " << info().index << " is rebuilt";
    } else {
      device_->counters->failures += before == Health::kHealthy ? 1 : 0;
      LOG(ERROR) << "device " << info().index
                 << (health == Health::kFailed ? " has failed: " : " was lost: ")
                 << reason.message();
    }
    changed_();
  }

  void Install() {
    runner_ = std::make_unique<Runner>(*device_, *this, source_);
    const absl::MutexLock lock(mutex_);
    shared_ = {runner_.get(), [this](Runner*) {
                 const absl::MutexLock last(mutex_);
                 lent_ = false;
               }};
    lent_ = true;
    if (stopping_.HasBeenNotified()) runner_->Stop();
  }

  void Remove() {
    std::shared_ptr<Runner> last;
    {
      const absl::MutexLock lock(mutex_);
      last.swap(shared_);
    }
    last.reset();
    mutex_.LockWhen(absl::Condition(+[](const bool* lent) { return !*lent; }, &lent_));
    mutex_.unlock();
    runner_.reset();
  }

  void Run() {
    while (true) {
      const absl::Status lost = runner_->Run();
      if (!lost.ok()) {
        if (health_ == Health::kHealthy) Become(Health::kRebuilding, lost);
        runner_->GiveUp(lost);  // For what it took or parked since.
      }
      const Watchdog::Errand errand(device_->watchdog, Watchdog::kCompileAllowance);
      Remove();
      if (lost.ok() || !Rebuild()) return;
    }
  }

  bool Rebuild() {
    absl::Status status;
    for (const double pause : {0.0, 0.1, 0.5, 2.0}) {
      if (stopping_.WaitForNotificationWithTimeout(absl::Seconds(pause))) return false;
      status = Guarded([&]() -> absl::Status {
        device_->context = {};  // First, since a driver may only recover once it has none.
        device_->context = cl::Context(device_->handle);
        RETURN_IF_ERROR(Pulse(*device_).Check());
        Install();
        return absl::OkStatus();
      });
      if (!status.ok()) continue;
      Become(Health::kHealthy);
      return true;
    }
    Become(Health::kFailed, absl::StatusBuilder(status).SetPrepend() << "it cannot be rebuilt: ");
    return false;
  }

  void Watch() {
    const absl::Duration tick = device_->options.timeout / Watchdog::kTicksOfPatience;
    while (!stopping_.WaitForNotificationWithTimeout(tick)) {
      if (device_->watchdog.Tick()) GiveUp(absl::InternalError("it hangs (--device-timeout)"));
    }
  }

  const std::unique_ptr<Device> device_;
  BatchSource& source_;
  const std::function<void()> changed_;
  std::atomic<Health> health_ = Health::kHealthy;
  absl::Notification stopping_;

  absl::Mutex mutex_;
  bool lent_ ABSL_GUARDED_BY(mutex_) = false;
  std::unique_ptr<Runner> runner_;                          // For its own thread.
  std::shared_ptr<Runner> shared_ ABSL_GUARDED_BY(mutex_);  // For the others.

  // Last, so that they end before anything that they use.
  std::jthread watcher_;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<Worker>>> StartWorkers(
    const DeviceOptions& options, BatchSource& source, const std::function<void()>& changed) {
  ASSIGN_OR_RETURN(std::vector<std::unique_ptr<Device>> devices, OpenDevices(options));
  return Guarded([&]() -> absl::StatusOr<std::vector<std::unique_ptr<Worker>>> {
    std::vector<std::unique_ptr<Worker>> workers;
    for (std::unique_ptr<Device>& device : devices) {
      RETURN_IF_ERROR(SettleMainLoop(*device));
      auto worker = std::make_unique<DeviceWorker>(std::move(device), source, changed);
      worker->Start();
      workers.push_back(std::move(worker));
    }
    return workers;
  });
}

}  // namespace fuseline
