#include "client/load/load.h"

#include <sys/prctl.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"

namespace fuseline {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr absl::Duration kProgressInterval = absl::Milliseconds(250);
// A sender that is still behind this long after the end gives up the rest of its schedule.
constexpr Seconds kGrace{1};
// A sleeping sender looks this often for a request to stop.
constexpr Seconds kLongestSleep{0.1};

// When one sender's requests fall due. Those of all senders together have the rate that is asked
// for: fixed ones interleave, and a sum of Poisson processes is another.
class Schedule {
 public:
  Schedule(const LoadOptions& options, int sender)
      : poisson_(options.arrivals == Arrivals::kPoisson),
        gap_(options.senders / options.rate.value_or(1)),
        random_(sender),
        first_(poisson_ && sender > 0 ? RandomGap() : gap_ * sender / options.senders),
        due_(first_) {}

  Seconds due() const { return due_; }
  void Advance() { due_ = poisson_ ? due_ + RandomGap() : first_ + gap_ * ++passed_; }

  // How many remain before `end`; with Poisson arrivals, on average.
  int64_t CountUntil(Seconds end) const { return std::ceil((end - due_) / gap_); }

 private:
  Seconds RandomGap() { return gap_ * std::exponential_distribution<double>()(random_); }

  const bool poisson_;
  const Seconds gap_;
  std::mt19937_64 random_;
  const Seconds first_;
  Seconds due_;
  int64_t passed_ = 0;
};

// The warm-up, or the measurement. It starts and ends with nothing in flight.
class Phase {
 public:
  Phase(Driver& driver, const LoadOptions& options, const LoadControl& control, bool warming_up)
      : driver_(driver),
        options_(options),
        control_(control),
        warming_up_(warming_up),
        duration_(absl::ToDoubleSeconds(warming_up ? options.warm_up : options.duration)),
        recorder_(options.deadline),
        unfinished_(options.rate ? options.senders : options.concurrency) {}

  LoadResult Run() && {
    std::vector<std::jthread> senders;
    if (options_.rate) {
      for (int i = 0; i < options_.senders; ++i) senders.emplace_back([this, i] { Follow(i); });
    } else {
      for (int caller = 0; caller < options_.concurrency; ++caller) CallAgain();
    }
    while (!finished_.WaitForNotificationWithTimeout(kProgressInterval)) {
      if (control_.progress) control_.progress(Result(), warming_up_);
    }
    return Result();
  }

 private:
  Seconds Elapsed() const { return LoadClock::now() - start_; }

  LoadResult Result() const {
    const absl::Duration elapsed = absl::FromChrono(LoadClock::now() - start_);
    return {recorder_.Sum(), options_, elapsed};
  }

  // Nothing may touch the phase after its own call of this.
  void Finish() {
    if (--unfinished_ == 0) finished_.Notify();
  }

  void CallAgain() {
    // A call that fails at once answers inside Send. A loop keeps the stack from growing.
    thread_local int owed = 0;
    if (owed++ > 0) return;
    do {
      driver_.Send([this, due = LoadClock::now()](const Answer& answer) {
        recorder_.Record(answer, due);
        if (answer.received - start_ < duration_ && !control_.stopped()) {
          CallAgain();
        } else {
          Finish();
        }
      });
    } while (--owed > 0);
  }

  // False if the run is stopped first.
  bool SleepUntil(Seconds time) const {
    while (!control_.stopped()) {
      const Seconds left = time - Elapsed();
      if (left <= Seconds::zero()) return true;
      std::this_thread::sleep_for(std::min(left, kLongestSleep));
    }
    return false;
  }

  void Follow(int sender) {
    // By default the kernel may let a sleep run 50 µs over, which would be counted as latency.
    prctl(PR_SET_TIMERSLACK, 1);
    for (Schedule schedule(options_, sender);
         SleepUntil(std::min(schedule.due(), duration_)) && schedule.due() < duration_;
         schedule.Advance()) {
      const LoadClock::time_point now = LoadClock::now();
      if (now - start_ > duration_ + kGrace) {
        recorder_.RecordUnsent(schedule.CountUntil(duration_));
        break;
      }
      Offer(start_ + std::chrono::duration_cast<LoadClock::duration>(schedule.due()), now);
    }
    Finish();
  }

  void Offer(LoadClock::time_point due, LoadClock::time_point now) {
    int in_flight = in_flight_.load(std::memory_order_relaxed);
    do {
      if (in_flight >= options_.max_in_flight) {
        recorder_.RecordUnsent(1);
        return;
      }
    } while (!in_flight_.compare_exchange_weak(in_flight, in_flight + 1));
    ++unfinished_;
    driver_.Send([this, due, now](const Answer& answer) {
      recorder_.Record(answer, due, now);
      --in_flight_;
      Finish();
    });
  }

  Driver& driver_;
  const LoadOptions& options_;
  const LoadControl& control_;
  const bool warming_up_;
  const Seconds duration_;
  const LoadClock::time_point start_ = LoadClock::now();
  Recorder recorder_;

  std::atomic<int> in_flight_ = 0;
  // A closed loop's callers, or an open loop's senders and requests.
  std::atomic<int> unfinished_;
  absl::Notification finished_;
};

}  // namespace

LoadResult RunLoad(Driver& driver, const LoadOptions& options, const LoadControl& control) {
  if (options.warm_up > absl::ZeroDuration()) {
    Phase(driver, options, control, /*warming_up=*/true).Run();
  }
  const std::optional<ServerTotals> before = driver.ReadTotals();
  LoadResult result = Phase(driver, options, control, /*warming_up=*/false).Run();
  const std::optional<ServerTotals> after = before ? driver.ReadTotals() : std::nullopt;
  // A server that restarted has counted from zero again.
  if (before && after && after->requests > before->requests) {
    result.server = {after->requests - before->requests, after->batches - before->batches,
                     after->queue_time - before->queue_time,
                     after->device_time - before->device_time};
  }
  return result;
}

}  // namespace fuseline
