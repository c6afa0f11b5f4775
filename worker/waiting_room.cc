#include "worker/waiting_room.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace fuseline {

void WaitingRoom::Waiting::Offer(Abandoned& abandoned) {
  if (std::erase_if(batch, [&](Job& job) { return abandoned.Claim(job); }) > 0) whole = false;
}

bool WaitingRoom::Park(const PlanKey& key, Batch batch) {
  const auto [waiting, first] = parked_.try_emplace(key);
  waiting->second.push_back({std::move(batch)});
  return first;
}

bool WaitingRoom::StillWanted(const PlanKey& key) {
  if (!parked_[key].empty()) return true;
  parked_.erase(key);
  return false;
}

void WaitingRoom::Admit(const PlanKey& key, const std::shared_ptr<LoadedPlan>& plan) {
  for (Waiting& each : parked_[key]) ready_.push_back({std::move(each.batch), plan, each.whole});
  parked_.erase(key);
}

std::vector<Batch> WaitingRoom::TurnAway(const PlanKey& key) {
  std::vector<Batch> batches;
  for (Waiting& each : parked_[key]) batches.push_back(std::move(each.batch));
  parked_.erase(key);
  return batches;
}

std::optional<Ready> WaitingRoom::Pop(Abandoned& abandoned) {
  while (!ready_.empty()) {
    Waiting next = std::move(ready_.front());
    ready_.pop_front();
    next.Offer(abandoned);
    if (!next.batch.empty()) return Ready{std::move(next.batch), next.whole ? next.plan : nullptr};
  }
  return std::nullopt;
}

void WaitingRoom::Sweep(Abandoned& abandoned) {
  for (auto& [key, waiting] : parked_) {
    for (Waiting& each : waiting) each.Offer(abandoned);
    std::erase_if(waiting, [](const Waiting& each) { return each.batch.empty(); });
  }
  for (Waiting& each : ready_) each.Offer(abandoned);
}

Batch WaitingRoom::Evacuate() {
  Batch jobs;
  const auto take = [&](Waiting& each) {
    std::ranges::move(each.batch, std::back_inserter(jobs));
    each.batch.clear();
  };
  std::ranges::for_each(ready_, take);
  for (auto& [key, waiting] : parked_) {
    std::ranges::for_each(waiting, take);
    waiting.clear();
  }
  return jobs;
}

}  // namespace fuseline
