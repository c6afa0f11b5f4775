#include "client/load/tally.h"

#include <atomic>

namespace fuseline {
namespace {

size_t ThreadNumber() {
  static std::atomic<size_t> threads = 0;
  thread_local const size_t number = threads++;
  return number;
}

void Accumulate(const ServerTotals& part, ServerTotals& sum) {
  sum.requests += part.requests;
  sum.batches += part.batches;
  sum.queue_time += part.queue_time;
  sum.device_time += part.device_time;
}

void CountErrors(int64_t count, std::string_view message, LoadClock::time_point time,
                 Tally::Errors& errors) {
  errors.count += count;
  if (time >= errors.first_time) return;
  errors.first_time = time;
  errors.first_message = message;
}

}  // namespace

int64_t Tally::error_count() const {
  int64_t count = 0;
  for (const auto& [code, some] : errors) count += some.count;
  return count;
}

void Tally::Add(const Tally& other) {
  answered += other.answered;
  late += other.late;
  for (const auto& [code, some] : other.errors) {
    CountErrors(some.count, some.first_message, some.first_time, errors[code]);
  }
  unsent += other.unsent;
  latency.Add(other.latency);
  send_delay.Add(other.send_delay);
  queue_time.Add(other.queue_time);
  device_time.Add(other.device_time);
  Accumulate(other.server, server);
}

template <typename Change>
void Recorder::Update(Change change) {
  Shard& shard = shards_[ThreadNumber() % shards_.size()];
  const absl::MutexLock lock(shard.mutex);
  change(shard.tally ? *shard.tally : shard.tally.emplace());
}

void Recorder::Record(const Answer& answer, LoadClock::time_point due,
                      std::optional<LoadClock::time_point> sent) {
  Update([&](Tally& tally) {
    if (!answer.status.ok()) {
      const std::string code =
          answer.wrong ? "WRONG_ANSWER" : absl::StatusCodeToString(answer.status.code());
      CountErrors(1, answer.status.message(), answer.received, tally.errors[code]);
      return;
    }
    const absl::Duration latency = absl::FromChrono(answer.received - due);
    ++tally.answered;
    if (latency > deadline_) ++tally.late;
    tally.latency.Record(latency);
    if (sent) tally.send_delay.Record(absl::FromChrono(*sent - due));
    if (!answer.server) return;
    tally.queue_time.Record(answer.server->queue_time);
    tally.device_time.Record(answer.server->device_time);
    Accumulate(*answer.server, tally.server);
  });
}

void Recorder::RecordUnsent(int64_t count) {
  Update([&](Tally& tally) { tally.unsent += count; });
}

Tally Recorder::Sum() const {
  Tally sum;
  for (const Shard& shard : shards_) {
    const absl::MutexLock lock(shard.mutex);
    if (shard.tally) sum.Add(*shard.tally);
  }
  return sum;
}

}  // namespace fuseline
