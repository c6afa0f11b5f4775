#include "server/scheduler.h"

#include <memory>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/registry.h"

namespace fuseline {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::IsEmpty;

class Scheduling : public testing::Test {
 protected:
  // A job of `rows` rows of `columns` bytes.
  Job MakeJob(const std::string& graph, int64_t rows, int64_t columns = 10, bool merges = true) {
    return {.graph = std::make_shared<Graph>(Graph{.id = graph}),
            .inputs = {{{DType::kU8}, {rows, columns}}},
            .rows_independent = merges,
            .done = [this](const auto& outcome) { answers.push_back(outcome.status().code()); }};
  }

  // Runs every batch in turn, and spells each as its graph and its jobs' rows.
  static std::vector<std::string> Drain(Scheduler& scheduler) {
    std::vector<std::string> batches;
    while (std::optional<Batch> batch = scheduler.Take()) {
      std::string& text = batches.emplace_back((*batch)[0].graph->id);
      for (Job& job : *batch) {
        absl::StrAppend(&text, " ", job.inputs[0].shape[0]);
        job.done(Outcome{});
      }
    }
    return batches;
  }

  absl::Time now;
  std::function<absl::Time()> clock = [this] { return now; };
  std::vector<StatusCode> answers;
};

TEST_F(Scheduling, ALoneJobIsTakenWithNoDelay) {
  Scheduler scheduler({}, clock);
  EXPECT_THAT(Drain(scheduler), IsEmpty());
  scheduler.Submit(MakeJob("a", 1));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 1"));
}

TEST_F(Scheduling, JobsThatDifferOnlyInTheirRowsAreMerged) {
  Scheduler scheduler({}, clock);
  for (const int rows : {1, 5, 2}) scheduler.Submit(MakeJob("a", rows));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 1 5 2"));
}

TEST_F(Scheduling, JobsWithDependentRowsAreStackedOnlyWithTheirLike) {
  Scheduler scheduler({}, clock);
  for (const int rows : {1, 5, 1}) scheduler.Submit(MakeJob("a", rows, 10, /*merges=*/false));
  scheduler.Submit(MakeJob("a", 1));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 1 1", "a 5", "a 1"));
}

TEST_F(Scheduling, TwoShapesArrivingInTurnBothBatch) {
  Scheduler scheduler({}, clock);
  for (int i = 1; i <= 6; ++i) scheduler.Submit(MakeJob("a", i, 10 + i % 2));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 1 3 5", "a 2 4 6"));
}

TEST_F(Scheduling, AFloodOnOneGraphDoesNotStarveAnother) {
  Scheduler scheduler({.max_batch_jobs = 2}, clock);
  for (int i = 1; i <= 5; ++i) scheduler.Submit(MakeJob("flood", i));
  scheduler.Submit(MakeJob("other", 1));
  EXPECT_THAT(Drain(scheduler), ElementsAre("flood 1 2", "other 1", "flood 3 4", "flood 5"));
}

TEST_F(Scheduling, AJobLargerThanABatchRunsAlone) {
  Scheduler scheduler({.max_batch_bytes = 100}, clock);
  for (const int rows : {4, 6, 1, 50, 1}) scheduler.Submit(MakeJob("a", rows));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 4 6", "a 1", "a 50", "a 1"));
}

TEST_F(Scheduling, JobsPastTheCountAreRefusedUntilOthersAreAnswered) {
  Scheduler scheduler({.max_jobs = 1}, clock);
  scheduler.Submit(MakeJob("a", 1));
  Batch running = scheduler.Take().value_or(Batch());
  scheduler.Submit(MakeJob("a", 2));
  EXPECT_THAT(answers, ElementsAre(StatusCode::kResourceExhausted));
  EXPECT_EQ(scheduler.depth(), 1);
  running.at(0).done(Outcome{});
  scheduler.Submit(MakeJob("a", 3));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 3"));
  EXPECT_EQ(scheduler.depth(), 0);
}

TEST_F(Scheduling, JobsPastTheBytesAreRefusedUnlessAlone) {
  Scheduler scheduler({.max_bytes = 100}, clock);
  for (const int rows : {6, 5, 4}) scheduler.Submit(MakeJob("a", rows));
  EXPECT_THAT(answers, ElementsAre(StatusCode::kResourceExhausted));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 6 4"));
  scheduler.Submit(MakeJob("a", 50));
  EXPECT_THAT(Drain(scheduler), ElementsAre("a 50"));
}

TEST_F(Scheduling, AJobPastItsDeadlineNeverRuns) {
  Scheduler scheduler({}, clock);
  Job hurried = MakeJob("a", 1);
  hurried.deadline = now + absl::Milliseconds(10);
  scheduler.Submit(std::move(hurried));
  scheduler.Submit(MakeJob("b", 2));
  now += absl::Milliseconds(10);
  EXPECT_THAT(Drain(scheduler), ElementsAre("b 2"));
  EXPECT_THAT(answers, ElementsAre(StatusCode::kDeadlineExceeded, StatusCode::kOk));
}

std::shared_ptr<const Graph> GraphOf(const std::string& id, int64_t constant_bytes) {
  const Constant constant = {std::make_shared<Tensor>(TensorType{{DType::kU8}, {constant_bytes}})};
  return std::make_shared<Graph>(Graph{id, {{"c", constant}}});
}

TEST(Registries, DropTheLeastRecentlyUsedGraphWhenFull) {
  Registry registry({.max_graphs = 2, .max_constant_bytes = 100});
  registry.Add(GraphOf("a", 10));
  registry.Add(GraphOf("b", 10));
  ASSERT_TRUE(registry.Find("a").ok());
  registry.Add(GraphOf("c", 10));
  EXPECT_EQ(registry.Find("b").status().code(), StatusCode::kNotFound);
  EXPECT_TRUE(registry.Find("a").ok());

  registry.Add(GraphOf("d", 95));
  EXPECT_FALSE(registry.Find("a").ok());
  EXPECT_TRUE(registry.Find("d").ok());
}

}  // namespace
}  // namespace fuseline
