// What the server makes of a Model's checks and failures, with no file and no device.

#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/synchronization/mutex.h"
#include "gmock/gmock.h"
#include "graph/builder.h"
#include "graph/failure.h"
#include "gtest/gtest.h"
#include "server/call.h"
#include "server/warm_up.h"

namespace fuseline {
namespace {

using ::testing::ElementsAre;

// Fails with `failure`, or else returns its input and checks that it is zero.
class FakeModel final : public Model {
 public:
  explicit FakeModel(const TensorType& type, absl::Status failure = absl::OkStatus())
      : ports_{{"x", type}}, failure_(std::move(failure)) {}

  absl::Span<const Port> inputs() const override { return ports_; }
  absl::Span<const Port> outputs() const override { return ports_; }

  absl::StatusOr<std::shared_ptr<const Specialization>> Specialize(
      absl::Span<const TensorType> inputs, absl::Span<const absl::Cord> /*data*/) override {
    RETURN_IF_ERROR(failure_);
    GraphBuilder builder;
    builder.AddInput("inner", inputs[0]);
    builder.AddNode("check", Cast{{DType::kU8}}, {"inner"});
    builder.AddOutput("inner");
    builder.AddOutput("check");
    ASSIGN_OR_RETURN(Graph graph, std::move(builder).Build("fake"));
    return std::make_shared<Specialization>(std::make_shared<Graph>(std::move(graph)),
                                            std::vector<std::string>{"x is not zero"});
  }

 private:
  std::vector<Port> ports_;
  absl::Status failure_;
};

class RecordingWorker final : public Worker {
 public:
  explicit RecordingWorker(std::vector<Shape>& prepared) : prepared_(prepared) {}

  const DeviceInfo& info() const override { return info_; }
  const DeviceCounters& counters() const override { return counters_; }
  Health health() const override { return Health::kHealthy; }
  void GiveUp(const absl::Status& /*reason*/) override {}
  void Wake() override {}
  absl::StatusOr<absl::Cord> Stage(int64_t /*bytes*/,
                                   absl::FunctionRef<absl::Status(char*)> /*fill*/) override {
    return absl::UnimplementedError("");
  }
  void Stage(Job& /*job*/) override {}
  void Sweep(Abandoned& /*abandoned*/) override {}
  void FreeDeadGraphs() override {}
  absl::Status Prepare(const std::shared_ptr<const Graph>& /*graph*/,
                       const std::vector<TensorType>& inputs) override {
    const absl::MutexLock lock(mutex_);
    prepared_.push_back(inputs[0].shape);
    return absl::OkStatus();
  }

 private:
  absl::Mutex mutex_;
  std::vector<Shape>& prepared_;
  DeviceInfo info_;
  DeviceCounters counters_;
};

std::set<Shape> WarmedShapes(const Shape& declared) {
  std::vector<Shape> prepared;
  const std::unique_ptr<Worker> worker = std::make_unique<RecordingWorker>(prepared);
  const auto model = std::make_shared<FakeModel>(TensorType{{DType::kF32}, declared});
  EXPECT_EQ(WarmUp(model, {&worker, 1}), absl::OkStatus());
  return {prepared.begin(), prepared.end()};
}

bool IsRefused(DType dtype, const Shape& shape, Reason reason) {
  return !WarmUp(std::make_shared<FakeModel>(TensorType{{dtype}, shape}, Invalid(reason)), {}).ok();
}

TEST(ModelCall, ChecksAreHiddenFromTheCallerAndFailTheCallWhenTrue) {
  const TensorType type = {{DType::kU8}, {2}};
  const absl::Cord zeros(std::string(2, '\0'));
  std::vector<DecodedTensor> inputs;
  inputs.push_back(DecodedTensor::Of(type, zeros).value());
  const absl::StatusOr<Call> call =
      Call::From(std::make_shared<FakeModel>(type), {"x"}, std::move(inputs));
  ASSERT_EQ(call.status(), absl::OkStatus());

  Elements outputs = {absl::Cord("\7\7"), zeros};
  EXPECT_EQ(call->CheckOutcome({.outputs = outputs}), absl::OkStatus());
  v1::ExecuteResponse response;
  ASSERT_TRUE(response.ParseFromString(call->Reply({.outputs = outputs}, {})));
  ASSERT_EQ(response.outputs_size(), 1);
  EXPECT_EQ(response.outputs(0).name(), "x");

  outputs[1] = std::string_view("\0\1", 2);
  EXPECT_EQ(call->CheckOutcome({.outputs = outputs}), Invalid(Reason::kBadInput, "x is not zero"));
}

TEST(ModelWarmUp, TriesSmallBatchesAtOddAndEvenLengths) {
  const std::set<Shape> warmed = WarmedShapes({-1, -1, 3});
  EXPECT_EQ(warmed.size(), 4 * 17);
  for (const int64_t rows : {1, 2, 8, 32}) {
    for (const int64_t length : {1, 16, 23, 512}) EXPECT_TRUE(warmed.contains({rows, length, 3}));
  }
}

TEST(ModelWarmUp, TriesEverySmallBatchWhereNothingElseVaries) {
  const std::set<Shape> warmed = WarmedShapes({-1, 3});
  EXPECT_EQ(warmed.size(), 65);
  for (const int64_t rows : {1, 37, 64, 128}) EXPECT_TRUE(warmed.contains({rows, 3}));
}

TEST(ModelWarmUp, IsBoundedInBytes) {
  constexpr int64_t kWide = 1 << 24;
  EXPECT_THAT(WarmedShapes({-1, kWide}), ElementsAre(Shape{1, kWide}, Shape{2, kWide}));
}

TEST(ModelWarmUp, RefusesOnlyWhatNoInputsCouldAvoid) {
  EXPECT_TRUE(IsRefused(DType::kF32, {2, 2}, Reason::kShapeMismatch));
  EXPECT_TRUE(IsRefused(DType::kS64, {2}, Reason::kBadAttribute));
  EXPECT_FALSE(IsRefused(DType::kS64, {2, 2}, Reason::kShapeMismatch));
  EXPECT_FALSE(IsRefused(DType::kF32, {4}, Reason::kShapeMismatch));
  EXPECT_FALSE(IsRefused(DType::kF32, {-1, 2}, Reason::kShapeMismatch));
  EXPECT_TRUE(IsRefused(DType::kF32, {-1, 2}, Reason::kBadAttribute));
  EXPECT_TRUE(IsRefused(DType::kF32, {-1, 2}, Reason::kUnsupportedType));
}

}  // namespace
}  // namespace fuseline
