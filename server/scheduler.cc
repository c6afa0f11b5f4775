#include "server/scheduler.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace fuseline {
namespace {

constexpr std::string_view kQueueFull = "the queue is full";

int64_t TransferBytes(const Job& job) {
  int64_t bytes = 0;
  for (const TensorType& type : job.inputs) bytes += type.bytes();
  for (const TensorType& type : job.outputs) bytes += type.bytes();
  return bytes;
}

}  // namespace

bool IsQueueFull(const absl::Status& status) {
  return absl::IsResourceExhausted(status) && status.message().starts_with(kQueueFull);
}

void Scheduler::Submit(Job job) {
  Key key = {job.graph->id, job.rows_independent, job.inputs};
  if (job.rows_independent) {
    for (TensorType& input : std::get<2>(key)) input.shape[0] = kAnySize;
  }
  const int64_t bytes = TransferBytes(job);

  absl::ReleasableMutexLock lock(mutex_);
  if (jobs_ >= options_.max_jobs || (jobs_ > 0 && bytes_ + bytes > options_.max_bytes)) {
    const std::string load = absl::StrCat(jobs_, " requests of ", bytes_, " bytes");
    lock.Release();
    job.done(absl::ResourceExhaustedError(absl::StrCat(kQueueFull, ": it holds ", load)));
    return;
  }
  ++jobs_;
  bytes_ += bytes;
  job.done = [this, bytes, done = std::move(job.done)](const auto& outcome) mutable {
    {
      const absl::MutexLock release(mutex_);
      --jobs_;
      bytes_ -= bytes;
    }
    done(outcome);
  };
  queues_[std::move(key)].push_back(std::move(job));
}

Batch Scheduler::FillBatch(std::deque<Job>& queue, Batch& expired) const {
  const absl::Time now = now_();
  Batch batch;
  int64_t bytes = 0;
  for (; !queue.empty() && std::ssize(batch) < options_.max_batch_jobs; queue.pop_front()) {
    Job& job = queue.front();
    if (job.deadline <= now) {
      expired.push_back(std::move(job));
      continue;
    }
    bytes += std::max(TransferBytes(job), job.largest_value_bytes);
    if (!batch.empty() && bytes > options_.max_batch_bytes) break;
    batch.push_back(std::move(job));
  }
  return batch;
}

std::optional<Batch> Scheduler::Take() {
  Batch batch;
  Batch expired;
  {
    const absl::MutexLock lock(mutex_);
    while (batch.empty() && !queues_.empty()) {
      const auto turn = queues_.begin();
      batch = FillBatch(turn->second, expired);
      if (turn->second.empty()) {
        queues_.erase(turn);
      } else {
        queues_.splice(queues_.end(), queues_, turn);
      }
    }
  }
  AnswerExpired(expired, absl::InfiniteFuture());
  if (batch.empty()) return std::nullopt;
  return batch;
}

int Scheduler::depth() const {
  const absl::MutexLock lock(mutex_);
  return jobs_;
}

}  // namespace fuseline
