#include "server/scheduler.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

namespace fuseline {
namespace {

int64_t SizeOf(const Job& job) {
  const Signature& signature = *job.signature;
  return std::max<int64_t>({signature.transfer_bytes, signature.largest_value_bytes, 1});
}

}  // namespace

Scheduler::Key Scheduler::KeyOf(const Job& job) {
  Key key = {job.graph->id, job.signature->rows_independent, job.signature->inputs};
  if (job.signature->rows_independent) {
    for (TensorType& input : std::get<2>(key)) input.shape[0] = kAnySize;
  }
  return key;
}

Scheduler::Flow& Scheduler::FlowOf(const Job& job) {
  Flow& flow = flows_[{job.owner, job.priority}];
  flow.priority = job.priority;
  return flow;
}

absl::Status Scheduler::CheckRoom(size_t owner, Priority priority, absl::Time deadline,
                                  int64_t bytes) {
  const absl::MutexLock lock(mutex_);
  const auto flow = flows_.find({owner, priority});
  return flow == flows_.end() ? CheckRoom({}, deadline, bytes)
                              : CheckRoom(flow->second, deadline, bytes);
}

absl::Status Scheduler::CheckRoom(const Flow& flow, absl::Time deadline, int64_t bytes) const {
  // Without this, a flood would be copied in only to expire. Half the time is left for all else.
  if (flow.overloaded && !flow.queues.empty() &&
      now_() + 2 * flow.per_job * flow.load.jobs.load() > deadline) {
    return Overloaded("the queue is full until past the deadline");
  }
  // A full queue has an eighth more for flows that hold little of it, so no flood shuts them out.
  const int64_t held = held_bytes_;
  const auto fits = [&](int jobs, int64_t taken, int64_t sixteenths) {
    return jobs < options_.max_jobs * sixteenths / 16 &&
           taken + bytes <= options_.max_bytes * sixteenths / 16;
  };
  const int64_t all = total_.bytes + held;
  if ((total_.jobs == 0 && held < options_.max_bytes) || fits(total_.jobs, all, 16) ||
      (fits(flow.load.jobs, flow.load.bytes, 1) && fits(total_.jobs, all, 18))) {
    return absl::OkStatus();
  }
  return Overloaded(absl::StrCat("the queue is full: it holds ", depth(), " requests and ", all,
                                 " bytes (--max-queued-requests, --max-queued-bytes)"));
}

// From now until it is answered.
void Scheduler::Count(Job& job, Flow& flow) {
  const auto count = [this, &flow, bytes = job.signature->transfer_bytes](int jobs) {
    for (Load* load : {&total_, &flow.load}) {
      load->bytes += jobs * bytes;
      load->jobs += jobs;
    }
  };
  count(+1);
  job.done = [count, done = std::move(job.done)](const auto& outcome) mutable {
    count(-1);
    done(outcome);
  };
}

void Scheduler::Submit(absl::Span<Job> jobs, absl::FunctionRef<void(Job&)> prepare) {
  absl::InlinedVector<Key, 1> keys;
  for (const Job& job : jobs) keys.push_back(KeyOf(job));
  Abandoned refused(absl::InfinitePast());
  mutex_.lock();
  for (size_t i = 0; i < jobs.size(); ++i) {
    Job& job = jobs[i];
    Flow& flow = FlowOf(job);
    const int64_t bytes = job.signature->transfer_bytes;
    if (absl::Status room = CheckRoom(flow, job.patience.deadline, bytes); !room.ok()) {
      refused.Add(std::move(job), std::move(room));
      continue;
    }
    Count(job, flow);
    if (bytes >= kLargeTensorBytes) {
      mutex_.unlock();
      prepare(job);
      mutex_.lock();
    }
    refusal_.ok() ? QueueIn(flow, std::move(keys[i])).push_back(std::move(job))
                  : refused.Add(std::move(job), refusal_);
  }
  WakeIdle();
}

std::deque<Job>& Scheduler::QueueIn(Flow& flow, Key key) {
  if (flow.queues.empty()) flow.served = std::max(flow.served, served_[flow.priority]);
  return flow.queues[std::move(key)];
}

// The consumer may be gone for good, so nothing is left to it until it asks again.
void Scheduler::Return(Consumer& consumer, std::vector<Job> jobs) {
  Abandoned refused(absl::InfinitePast());
  mutex_.lock();
  idle_.erase(&consumer);
  absl::erase_if(trials_, [&](const auto& trial) { return trial.second == &consumer; });
  for (Job& job : std::views::reverse(jobs)) {
    if (refusal_.ok()) {
      std::deque<Job>& queue = QueueIn(FlowOf(job), KeyOf(job));
      queue.push_front(std::move(job));
    } else {
      refused.Add(std::move(job), refusal_);
    }
  }
  WakeIdle();
  consumer.Wake();
}

void Scheduler::Refuse(const absl::Status& refusal) {
  Abandoned refused(absl::InfinitePast());
  const absl::MutexLock lock(mutex_);
  refusal_ = refusal;
  if (refusal.ok()) return;
  for (auto& [id, flow] : flows_) {
    for (auto& [key, queue] : flow.queues) {
      for (Job& job : queue) refused.Add(std::move(job), refusal);
    }
    flow.queues.clear();
  }
}

void Scheduler::WakeIdle() {
  absl::InlinedVector<Consumer*, 8> asleep;
  for (auto& [consumer, woken] : idle_) {
    if (!std::exchange(woken, true)) asleep.push_back(consumer);
  }
  mutex_.unlock();
  for (Consumer* consumer : asleep) consumer->Wake();
}

Pace Scheduler::PaceOf(const Key& key, const Consumer* consumer) {
  const Paces* paces = paces_.Find(key);
  return paces != nullptr && paces->contains(consumer) ? paces->at(consumer) : Pace();
}

// Until a kind is measured, the rest of it waits here, where it can batch and others can pass it.
// Busy devices then share it by taking it as fast as they can, but among idle ones it must be
// given.
bool Scheduler::Suits(const Key& key, const Consumer& consumer) {
  const Pace own = PaceOf(key, &consumer);
  if (!own.measured()) return !trials_.contains({key, &consumer});
  return std::ranges::none_of(idle_, [&](const auto& other) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    const Pace theirs = PaceOf(key, other.first);
    return theirs.measured() && 2 * theirs.quickest() < own.quickest();
  });
}

Scheduler::Flow* Scheduler::NextFlow(const Consumer& consumer) {
  Flow* next = nullptr;
  for (auto each = flows_.begin(); each != flows_.end();) {
    Flow& flow = each->second;
    if (flow.load.jobs == 0) {
      each = flows_.erase(each);
      continue;
    }
    ++each;
    if (next != nullptr &&
        std::tie(next->priority, next->served) <= std::tie(flow.priority, flow.served)) {
      continue;
    }
    size_t untried = flow.queues.size();
    for (; untried > 0 && !Suits(flow.queues.begin()->first, consumer); --untried) {
      flow.queues.splice(flow.queues.end(), flow.queues, flow.queues.begin());
    }
    if (untried > 0) next = &flow;
  }
  return next;
}

void Scheduler::BeginTrial(const Key& key, const Consumer& consumer, Job& job) {
  job.done = [this, trial = *trials_.emplace(key, &consumer).first,
              done = std::move(job.done)](const auto& outcome) mutable {
    mutex_.lock();
    trials_.erase(trial);
    WakeIdle();
    done(outcome);
  };
}

Batch Scheduler::TakeFrom(Flow& flow, const Consumer& consumer, Abandoned& abandoned) {
  const auto turn = flow.queues.begin();
  std::deque<Job>& queue = turn->second;
  const Pace pace = PaceOf(turn->first, &consumer);
  const bool timed = options_.max_batch_time < absl::InfiniteDuration();
  auto most = static_cast<double>(options_.max_batch_bytes);
  if (timed) most = std::min(most, pace.largest());

  // A batch may wait for another on its device, and its answers must still travel.
  const absl::Duration margin = 3 * pace.Estimate(INT64_MAX);

  Batch batch;
  batch.reserve(std::min<size_t>(queue.size(), options_.max_batch_jobs));
  int64_t size = 0;
  for (; !queue.empty() && std::ssize(batch) < options_.max_batch_jobs; queue.pop_front()) {
    Job& job = queue.front();
    if (!batch.empty() &&
        (static_cast<double>(size + SizeOf(job)) > most || job.suspect || batch[0].suspect)) {
      break;
    }
    // Under overload the oldest jobs would all end just too late, so they make way for others.
    const bool backlog = queue.size() > 1 &&
                         (std::cmp_greater(queue.size() + batch.size(), options_.max_batch_jobs) ||
                          static_cast<double>(size + std::ssize(queue) * SizeOf(job)) > most);
    if (abandoned.Claim(job, backlog ? margin : absl::Duration())) {
      flow.overloaded |= backlog;
      continue;
    }
    size += SizeOf(job);
    batch.push_back(std::move(job));
  }
  if (!batch.empty()) {
    if (timed && !pace.measured()) BeginTrial(turn->first, consumer, batch[0]);
    served_[flow.priority] = std::max(served_[flow.priority], flow.served);
    flow.served += pace.Estimate(size) + absl::Microseconds(1);
  }
  if (queue.empty()) {
    flow.queues.erase(turn);
  } else {
    flow.queues.splice(flow.queues.end(), flow.queues, turn);
  }
  return batch;
}

std::optional<Batch> Scheduler::Take(Consumer& consumer) {
  Abandoned abandoned(now_());
  mutex_.lock();
  idle_.erase(&consumer);
  Batch batch;
  while (Flow* flow = batch.empty() ? NextFlow(consumer) : nullptr) {
    batch = TakeFrom(*flow, consumer, abandoned);
  }
  if (batch.empty()) {
    idle_[&consumer] = false;
    mutex_.unlock();
    return std::nullopt;
  }
  WakeIdle();  // They may have left something to this one.
  return batch;
}

void Scheduler::Record(const Consumer& consumer, const Batch& batch, absl::Duration time) {
  const Key key = KeyOf(batch[0]);
  int64_t size = 0;
  for (const Job& job : batch) size += SizeOf(job);
  const absl::MutexLock lock(mutex_);
  if (paces_.Find(key) == nullptr) paces_.Put(key, {});
  Paces& paces = *paces_.Find(key);
  Pace& pace = paces[&consumer];
  Flow& flow = FlowOf(batch[0]);
  flow.served += time - pace.Estimate(size);       // It has paid about the estimate already.
  served_[flow.priority] += time / flows_.size();  // Or a run of brief flows would hold it still.
  flow.per_job = time / (batch.size() * paces.size());
  pace.Record(size, time, options_.max_batch_time);
}

void Scheduler::Sweep(Abandoned& abandoned) {
  const absl::MutexLock lock(mutex_);
  for (auto& [id, flow] : flows_) {
    for (auto queue = flow.queues.begin(); queue != flow.queues.end();) {
      std::erase_if(queue->second, [&](Job& job) { return abandoned.Claim(job); });
      queue = queue->second.empty() ? flow.queues.erase(queue) : std::next(queue);
    }
  }
}

}  // namespace fuseline
