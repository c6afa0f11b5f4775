#include "server/scheduler.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace fuseline {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr absl::Duration kMs = absl::Milliseconds(1);
constexpr absl::Duration kUntimed = absl::InfiniteDuration();

struct FakeDevice final : Consumer {
  void Wake() override { ++wakes; }

  int wakes = 0;
};

class Scheduling : public testing::Test {
 protected:
  // A job of `rows` rows of `columns` bytes. A graph's first letter is its owner.
  Job MakeJob(const std::string& graph, int64_t rows, int64_t columns = 10, bool merges = true) {
    const Signature signature = {.inputs = {{{DType::kU8}, {rows, columns}}},
                                 .rows_independent = merges,
                                 .transfer_bytes = rows * columns};
    return {.graph = std::make_shared<Graph>(Graph{.id = graph}),
            .signature = std::make_shared<Signature>(signature),
            .owner = static_cast<size_t>(graph[0]),
            .done = [this](const auto& outcome) { answers.push_back(outcome.status().code()); }};
  }

  static void Submit(Scheduler& scheduler, Job job) { scheduler.Submit({&job, 1}); }

  void Submit(Scheduler& scheduler, const std::string& graph, int count) {
    for (int i = 0; i < count; ++i) Submit(scheduler, MakeJob(graph, 1));
  }

  using Cost = std::function<absl::Duration(const Batch&)>;
  static Cost Linear(absl::Duration fixed, absl::Duration each) {
    return [=](const Batch& batch) { return fixed + each * batch.size(); };
  }

  // Runs one batch, and returns it with its jobs answered.
  static Batch RunOne(Scheduler& scheduler, Consumer& consumer, const Cost& cost) {
    Batch batch = scheduler.Take(consumer).value_or(Batch());
    if (!batch.empty()) scheduler.Record(consumer, batch, cost(batch));
    for (Job& job : batch) job.done(Outcome{});
    return batch;
  }

  // Runs every batch in turn, and spells each as its graph and its jobs' rows.
  std::vector<std::string> Drain(Scheduler& scheduler) {
    std::vector<std::string> batches;
    for (Batch batch; !(batch = RunOne(scheduler, device, Linear(kMs, {}))).empty();) {
      std::string& text = batches.emplace_back(batch[0].graph->id);
      for (const Job& job : batch) absl::StrAppend(&text, " ", job.signature->inputs[0].shape[0]);
    }
    return batches;
  }

  std::vector<size_t> BatchSizes(Scheduler& scheduler, int count, const Cost& cost) {
    std::vector<size_t> sizes(count);
    std::ranges::generate(sizes, [&] { return RunOne(scheduler, device, cost).size(); });
    return sizes;
  }

  FakeDevice device;
  absl::Time now;
  std::function<absl::Time()> clock = [this] { return now; };
  std::vector<StatusCode> answers;
};

TEST_F(Scheduling, ALoneJobIsTakenWithNoDelay) {
  Scheduler scheduler({.max_batch_time = kUntimed}, clock);
  EXPECT_THAT(Drain(scheduler), IsEmpty());
  Submit(scheduler, MakeJob("a", 1));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 1"));
}

TEST_F(Scheduling, JobsThatDifferOnlyInTheirRowsAreMerged) {
  Scheduler scheduler({.max_batch_time = kUntimed}, clock);
  for (const int rows : {1, 5, 2}) Submit(scheduler, MakeJob("a", rows));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 1 5 2"));
}

TEST_F(Scheduling, JobsWithDependentRowsAreStackedOnlyWithTheirLike) {
  Scheduler scheduler({.max_batch_time = kUntimed}, clock);
  for (const int rows : {1, 5, 1}) Submit(scheduler, MakeJob("a", rows, 10, /*merges=*/false));
  Submit(scheduler, MakeJob("a", 1));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 1 1", "a 5", "a 1"));
}

TEST_F(Scheduling, TwoShapesArrivingInTurnBothBatch) {
  Scheduler scheduler({.max_batch_time = kUntimed}, clock);
  for (int i = 1; i <= 6; ++i) Submit(scheduler, MakeJob("a", i, 10 + i % 2));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 1 3 5", "a 2 4 6"));
}

TEST_F(Scheduling, AFloodOnOneGraphDoesNotStarveAnother) {
  Scheduler scheduler({.max_batch_jobs = 2, .max_batch_time = kUntimed}, clock);
  for (int i = 1; i <= 5; ++i) Submit(scheduler, MakeJob("flood", i));
  Submit(scheduler, MakeJob("other", 1));
  EXPECT_THAT(Drain(scheduler), ElementsAre("flood 1 2", "other 1", "flood 3 4", "flood 5"));
}

TEST_F(Scheduling, AJobLargerThanABatchRunsAlone) {
  Scheduler scheduler({.max_batch_bytes = 100, .max_batch_time = kUntimed}, clock);
  for (const int rows : {4, 6, 1, 50, 1}) Submit(scheduler, MakeJob("a", rows));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 4 6", "a 1", "a 50", "a 1"));
}

TEST_F(Scheduling, JobsPastTheCountAreRefusedUntilOthersAreAnswered) {
  Scheduler scheduler({.max_jobs = 1, .max_batch_time = kUntimed}, clock);
  Submit(scheduler, MakeJob("a", 1));
  Batch running = scheduler.Take(device).value_or(Batch());
  Submit(scheduler, MakeJob("a", 2));
  EXPECT_THAT(answers, ElementsAre(StatusCode::kResourceExhausted));
  EXPECT_EQ(scheduler.depth(), 1);
  running.at(0).done(Outcome{});
  Submit(scheduler, MakeJob("a", 3));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 3"));
  EXPECT_EQ(scheduler.depth(), 0);
}

TEST_F(Scheduling, JobsPastTheBytesAreRefusedUnlessAlone) {
  Scheduler scheduler({.max_bytes = 100, .max_batch_time = kUntimed}, clock);
  for (const int rows : {6, 5, 4}) Submit(scheduler, MakeJob("a", rows));
  EXPECT_THAT(answers, ElementsAre(StatusCode::kResourceExhausted));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 6 4"));
  Submit(scheduler, MakeJob("a", 50));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 50"));
}

TEST_F(Scheduling, AJobPastItsDeadlineNeverRuns) {
  Scheduler scheduler({.max_batch_time = kUntimed}, clock);
  Job hurried = MakeJob("a", 1);
  hurried.patience.deadline = now + absl::Milliseconds(10);
  Submit(scheduler, std::move(hurried));
  Submit(scheduler, MakeJob("b", 2));
  now += absl::Milliseconds(10);
  EXPECT_THAT(Drain(scheduler), ElementsAre("b 2"));
  EXPECT_THAT(answers, ElementsAre(StatusCode::kDeadlineExceeded, StatusCode::kOk));
}

TEST_F(Scheduling, ASweepAnswersAbandonedJobsWhereverTheyWait) {
  Scheduler scheduler({.max_batch_time = kUntimed}, clock);
  std::atomic<bool> cancelled = false;
  for (const Patience patience :
       {Patience{}, {now + 10 * kMs}, {now + 30 * kMs}, {.cancelled = &cancelled}}) {
    Job job = MakeJob("a", scheduler.depth() + 1);
    job.patience = patience;
    Submit(scheduler, std::move(job));
  }
  cancelled = true;
  {
    Abandoned abandoned(now + 10 * kMs);
    scheduler.Sweep(abandoned);
    EXPECT_EQ(abandoned.next_deadline(), now + 30 * kMs);
  }
  EXPECT_THAT(answers, ElementsAre(StatusCode::kDeadlineExceeded, StatusCode::kCancelled));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 1 3"));
}

TEST_F(Scheduling, HigherPrioritiesRunFirst) {
  Scheduler scheduler({.max_batch_time = kUntimed}, clock);
  for (const Priority priority : {Priority::kLow, Priority::kNormal, Priority::kHigh}) {
    Job job = MakeJob("a", scheduler.depth() + 1);
    job.priority = priority;
    Submit(scheduler, std::move(job));
  }
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 3", "a 2", "a 1"));
}

TEST_F(Scheduling, OwnersShareTimeEquallyHoweverManyGraphsOrJobsTheyHave) {
  Scheduler scheduler({.max_batch_jobs = 1}, clock);
  for (const char* graph : {"slow 1", "slow 2", "slow 3", "quick"}) Submit(scheduler, graph, 300);
  std::map<char, absl::Duration> times;
  const Cost cost = [&](const Batch& batch) {
    const char owner = batch[0].graph->id[0];
    times[owner] += owner == 's' ? 10 * kMs : kMs;
    return owner == 's' ? 10 * kMs : kMs;
  };
  BatchSizes(scheduler, 220, cost);
  EXPECT_LE(absl::AbsDuration(times['s'] - times['q']), 10 * kMs);
}

TEST_F(Scheduling, ARunOfNewOwnersDoesNotStarveALastingOne) {
  Scheduler scheduler({.max_batch_jobs = 1}, clock);
  Submit(scheduler, "lasting", 100);
  int turns = 0;
  for (size_t owner = 1000; owner < 1100;) {
    if (scheduler.depth() + turns == 100) {
      Job job = MakeJob("brief", 1);
      job.owner = owner++;
      Submit(scheduler, std::move(job));
    }
    if (RunOne(scheduler, device, Linear(kMs, {})).at(0).graph->id == "lasting") ++turns;
    if (turns == 40) return;
  }
  FAIL() << turns;
}

TEST_F(Scheduling, TimeSpentOnAHigherPriorityIsNotChargedToANewcomer) {
  Scheduler scheduler({.max_batch_jobs = 1}, clock);
  Submit(scheduler, "a", 50);
  for (int i = 0; i < 50; ++i) {
    Job job = MakeJob("urgent", 1);
    job.priority = Priority::kHigh;
    Submit(scheduler, std::move(job));
  }
  BatchSizes(scheduler, 50, Linear(kMs, {}));
  Submit(scheduler, "b", 1);
  const std::vector<std::string> order = Drain(scheduler);
  EXPECT_LT(std::ranges::find(order, "b 1") - order.begin(), 3);
}

TEST_F(Scheduling, WhileTheFirstOfItsKindIsOutTheRestWaitAndOthersPass) {
  Scheduler scheduler({}, clock);
  Submit(scheduler, "a cold", 4);
  Batch trial = scheduler.Take(device).value_or(Batch());
  Submit(scheduler, "a warm", 1);
  EXPECT_THAT(Drain(scheduler), ElementsAre("a warm 1"));
  trial.at(0).done(absl::InternalError("it did not compile"));
  EXPECT_EQ(device.wakes, 1);
  EXPECT_THAT(Drain(scheduler), ElementsAre("a cold 1", "a cold 1 1"));
}

TEST_F(Scheduling, AFloodLeavesRoomInTheQueueForOthers) {
  Scheduler scheduler({.max_jobs = 32}, clock);
  Submit(scheduler, "flood", 40);
  EXPECT_EQ(scheduler.depth(), 32);
  for (const char* graph : {"a", "b", "c"}) Submit(scheduler, graph, 3);
  EXPECT_EQ(scheduler.depth(), 36);
}

TEST_F(Scheduling, BatchesGrowToTheirTimeFromBelowAndShrinkWhenPastIt) {
  Scheduler scheduler({.max_batch_time = 5 * kMs}, clock);
  Submit(scheduler, "a", 1000);
  EXPECT_THAT(BatchSizes(scheduler, 6, Linear(kMs, kMs / 8)), ElementsAre(1, 4, 13, 24, 30, 31));
  EXPECT_THAT(BatchSizes(scheduler, 3, Linear({}, kMs)), ElementsAre(31, 5, 5));
}

TEST_F(Scheduling, ASlowModelBatchesWhereThatCostsLittle) {
  Scheduler scheduler({.max_batch_time = 5 * kMs}, clock);
  Submit(scheduler, "a", 100);
  EXPECT_THAT(BatchSizes(scheduler, 5, Linear(50 * kMs, {})), ElementsAre(1, 2, 4, 8, 16));
}

TEST_F(Scheduling, UnderOverloadJobsThatWouldEndLateMakeWay) {
  Scheduler scheduler({}, clock);
  Submit(scheduler, "a", 1);
  BatchSizes(scheduler, 1, Linear({}, 10 * kMs));
  for (const int milliseconds : {5, 5, 100, 100, 5}) {
    Job job = MakeJob("a", 1);
    job.patience.deadline = now + milliseconds * kMs;
    Submit(scheduler, std::move(job));
  }
  // The last keeps nobody waiting, so it may as well try.
  EXPECT_THAT(BatchSizes(scheduler, 2, Linear({}, 10 * kMs)), ElementsAre(2, 1));
  EXPECT_EQ(std::ranges::count(answers, StatusCode::kDeadlineExceeded), 2);
}

TEST_F(Scheduling, OnceJobsEndLateThoseThatWouldAreRefusedAtOnce) {
  Scheduler scheduler({.max_batch_jobs = 1}, clock);
  const auto submit = [&](int count, absl::Duration patience) {
    for (int i = 0; i < count; ++i) {
      Job job = MakeJob("a", 1);
      job.patience.deadline = now + patience;
      Submit(scheduler, std::move(job));
    }
  };
  Submit(scheduler, "a", 1);
  submit(20, 5 * kMs);
  Submit(scheduler, "a", 2);
  EXPECT_EQ(scheduler.depth(), 23);
  BatchSizes(scheduler, 2, Linear({}, 10 * kMs));
  submit(20, 100 * kMs);
  EXPECT_EQ(scheduler.depth(), 6);
  EXPECT_EQ(answers.back(), StatusCode::kResourceExhausted);
  Submit(scheduler, "a", 20);
  EXPECT_EQ(scheduler.depth(), 26);
}

TEST_F(Scheduling, OnlyADeviceThatFoundNothingIsWokenAndOnlyOnce) {
  Scheduler scheduler({}, clock);
  Drain(scheduler);
  Submit(scheduler, "a", 3);
  EXPECT_EQ(device.wakes, 1);
  BatchSizes(scheduler, 1, Linear(kMs, {}));
  Submit(scheduler, "a", 3);
  EXPECT_EQ(device.wakes, 1);
}

TEST_F(Scheduling, ASlowDeviceWorksOnlyWhileTheFastOneIsBusy) {
  Scheduler scheduler({.max_batch_jobs = 1}, clock);
  FakeDevice slow;
  const Cost long_time = Linear(20 * kMs, {});
  Submit(scheduler, "a", 2);
  RunOne(scheduler, slow, long_time);
  Drain(scheduler);

  Submit(scheduler, "a", 2);
  EXPECT_THAT(RunOne(scheduler, slow, long_time), IsEmpty());
  const std::optional<Batch> running = scheduler.Take(device);
  EXPECT_TRUE(running.has_value());
  EXPECT_EQ(slow.wakes, 1);
  EXPECT_EQ(RunOne(scheduler, slow, long_time).size(), 1);
}

TEST_F(Scheduling, ReturnedJobsGoFirstToAnyDeviceAndSuspectsGoAlone) {
  Scheduler scheduler({.max_batch_time = kUntimed}, clock);
  FakeDevice lost;
  for (const int rows : {1, 2, 3}) Submit(scheduler, MakeJob("a", rows));
  Batch taken = scheduler.Take(lost).value_or(Batch());
  Submit(scheduler, MakeJob("a", 4));
  taken[1].suspect = true;
  scheduler.Return(lost, std::move(taken));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 1", "a 2", "a 3 4"));
  EXPECT_EQ(scheduler.depth(), 0);
}

TEST_F(Scheduling, ADeviceMayTakeAgainTheFirstOfAKindThatItReturned) {
  Scheduler scheduler({}, clock);
  Submit(scheduler, "a", 1);
  scheduler.Return(device, scheduler.Take(device).value_or(Batch()));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 1"));
}

TEST_F(Scheduling, NoWorkIsLeftToAFastDeviceThatIsLost) {
  Scheduler scheduler({.max_batch_jobs = 1}, clock);
  FakeDevice slow;
  Submit(scheduler, "a", 2);
  RunOne(scheduler, slow, Linear(20 * kMs, {}));
  Drain(scheduler);
  scheduler.Return(device, {});
  Submit(scheduler, "a", 1);
  EXPECT_EQ(RunOne(scheduler, slow, Linear(20 * kMs, {})).size(), 1);
}

TEST_F(Scheduling, WhileItIsClosedAllJobsAreRefused) {
  Scheduler scheduler({.max_batch_jobs = 1}, clock);
  Submit(scheduler, "a", 2);
  Batch taken = scheduler.Take(device).value_or(Batch());
  scheduler.Refuse(absl::UnavailableError("no device"));
  Submit(scheduler, "a", 1);
  scheduler.Return(device, std::move(taken));
  EXPECT_EQ(answers, std::vector(3, StatusCode::kUnavailable));
  scheduler.Refuse(absl::OkStatus());
  Submit(scheduler, "a", 1);
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 1"));
}

}  // namespace
}  // namespace fuseline
