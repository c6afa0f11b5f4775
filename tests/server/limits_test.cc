// Each of the server's limits, just below it and just past it.

#include <future>
#include <string>
#include <vector>

#include "client/channel.h"
#include "gmock/gmock.h"
#include "graph/failure.h"
#include "gtest/gtest.h"
#include "proto/wire.h"
#include "tests/support/requests.h"
#include "tests/support/server_process.h"
#include "tests/support/tensors.h"
#include "tests/support/verify.h"

namespace fuseline::test {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

void ExpectRefusal(const absl::Status& status, StatusCode code, std::string_view words) {
  EXPECT_EQ(status.code(), code) << status;
  EXPECT_THAT(status.message(), HasSubstr(words));
}

void ExpectRight(Client& client, const v1::ExecuteRequest& request) {
  const absl::StatusOr<v1::ExecuteResponse> reply = client.Execute(request);
  ASSERT_TRUE(reply.ok()) << reply.status();
  EXPECT_EQ(Verify(request, *reply), absl::OkStatus());
}

v1::Tensor Ones(const Shape& shape) { return Filled(kF32, shape, 1); }

v1::ExecuteRequest Chain(int nodes) {
  GraphSpec spec = {.inputs = {{"v0", Ones({4})}}};
  for (int i = 0; i < nodes; ++i)
    spec.nodes.push_back(absl::StrCat("v", i + 1, " = relu(v", i, ")"));
  return GraphRequest(spec);
}

// Small both ways, with `size` squared elements between.
v1::ExecuteRequest SumOfTable(int64_t size) {
  return GraphRequest({.inputs = {{"a", Ones({size, 1})}, {"b", Ones({1, size})}},
                       .nodes = {"table = add(a, b)", "sum = reduce(table)"}});
}

TEST(Limits, ARequestPastOneIsRefusedByNameBeforeAnythingIsPlanned) {
  struct Row {
    std::string flag;
    std::string value;
    v1::ExecuteRequest below;
    v1::ExecuteRequest past;
  };
  const std::vector<Row> rows = {
      {"--max-message-bytes", "1KiB", Operation("relu", {Ones({256})}),
       Operation("relu", {Ones({257})})},
      {"--max-message-bytes", "1KiB", Operation("add", {Ones({16, 1}), Ones({1, 16})}),
       Operation("add", {Ones({16, 1}), Ones({1, 17})})},
      {"--max-rank", "2", Operation("relu", {Ones({2, 2})}), Operation("relu", {Ones({2, 2, 2})})},
      {"--max-nodes", "4", Chain(3), Chain(4)},
      {"--max-tensor-bytes", "40kB", SumOfTable(100), SumOfTable(101)},
      // 2 * 64^3 for the products, and 32 for each of 3 * 64^2 elements.
      {"--max-work", "917504", Operation("gemm", {Ones({64, 64}), Ones({64, 64})}),
       Operation("gemm", {Ones({64, 65}), Ones({65, 64})})}};
  for (const Row& row : rows) {
    SCOPED_TRACE(row.flag);
    const auto server = ServerProcess::Start({row.flag, row.value}).value();
    const double plans = server->Metric("plans_total");
    const absl::Status status = server->client().Execute(row.past).status();
    ExpectRefusal(status, StatusCode::kInvalidArgument, row.flag);
    EXPECT_EQ(GetFailure(status).value_or(Failure{}).reason, "too_large");
    EXPECT_EQ(server->client().Validate(row.past).status(), status);
    EXPECT_EQ(server->Metric("plans_total"), plans);
    EXPECT_EQ(server->Metric("device_memory_bytes"), 0);
    ExpectRight(server->client(), row.below);
  }
}

TEST(Limits, ByDefaultAFewBytesCannotAskForHoursOfWork) {
  const v1::ExecuteRequest request =
      GraphRequest({.inputs = {{"a", Ones({40'000, 1})}, {"b", Ones({1, 40'000})}},
                    .nodes = {"t = add(a, b)", "square = gemm(t, t)", "sum = reduce(square)"}});
  ExpectRefusal(SharedServer().client().Execute(request).status(), StatusCode::kInvalidArgument,
                "--max-work");
}

TEST(Limits, AMessageFarPastItsLimitIsNotEvenRead) {
  const auto server = ServerProcess::Start({"--max-message-bytes=1MiB"}).value();
  ExpectRefusal(server->client().Execute(Operation("relu", {Ones({5 << 20})})).status(),
                StatusCode::kResourceExhausted, "larger than max");
}

TEST(Limits, ARequestThatCannotFitTheDeviceCompilesNothing) {
  const auto server = ServerProcess::Start({"--max-device-memory=4MiB"}).value();
  const double compiles = server->Metric("kernel_compiles_total");
  ExpectRefusal(
      server->client().Execute(Operation("add", {Ones({2048, 1}), Ones({1, 1024})})).status(),
      StatusCode::kResourceExhausted, "--max-device-memory");
  EXPECT_EQ(server->Metric("kernel_compiles_total"), compiles);
  EXPECT_EQ(server->Metric("device_memory_bytes"), 0);
  ExpectRight(server->client(), Operation("add", {Ones({512, 1}), Ones({1, 1024})}));
}

// A scalar times `elements` constants, of which one comes back.
v1::ExecuteRequest Heavy(int64_t elements, double value) {
  return GraphRequest({.inputs = {{"x", Ones({1})}},
                       .constants = {{"c", Filled(kF32, {elements}, value)}},
                       .nodes = {"p = mul(x, c)", "y = reduce(p) op: MAX"}});
}

TEST(Limits, GraphsThatDoNotAllFitTheDeviceTakeTurnsOnIt) {
  const auto server = ServerProcess::Start({"--max-device-memory=10MiB"}).value();
  std::vector<v1::ExecuteRequest> calls;
  for (int i = 0; i < 4; ++i) {
    v1::ExecuteRequest& call = calls.emplace_back(Heavy(1 << 20, i));
    call.set_graph_id(server->client().RegisterGraph(call.graph()).value());
  }
  for (int i = 0; i < 12; ++i) {
    EXPECT_THAT(ValuesOf(server->client().Execute(calls[i % 4]).value().outputs(0)),
                testing::ElementsAre(i % 4));
    EXPECT_LE(server->Metric("device_memory_bytes"), 10 << 20);
  }
  EXPECT_GT(server->Metric("evictions_total"), 0);
}

TEST(Limits, RegistrationIsHeldToThemToo) {
  const auto server =
      ServerProcess::Start({"--max-graph-bytes=1MB", "--max-nodes=8", "--max-tensor-bytes=2MB"})
          .value();
  const auto refusal = [&](const v1::ExecuteRequest& request) {
    return server->client().RegisterGraph(request.graph()).status();
  };
  ExpectRefusal(refusal(Heavy(300'000, 1)), StatusCode::kInvalidArgument, "--max-graph-bytes");
  ExpectRefusal(refusal(Chain(8)), StatusCode::kInvalidArgument, "--max-nodes");
  ExpectRefusal(
      refusal(GraphRequest({.inputs = {{"x", Ones({1})}},
                            .constants = {{"a", Ones({1000, 1})}, {"b", Ones({1, 1000})}},
                            .nodes = {"t = add(a, b)", "s = reduce(t)", "y = add(x, s)"}})),
      StatusCode::kInvalidArgument, "--max-tensor-bytes");
  EXPECT_EQ(refusal(Heavy(200'000, 1)), absl::OkStatus());
}

TEST(Limits, TheLeastRecentlyUsedGraphIsForgotten) {
  const auto server = ServerProcess::Start({"--max-graphs=1"}).value();
  v1::ExecuteRequest call = Heavy(4, 1);
  call.set_graph_id(server->client().RegisterGraph(call.graph()).value());
  ASSERT_TRUE(server->client().RegisterGraph(Heavy(4, 2).graph()).ok());
  EXPECT_EQ(Client(server->address()).Execute(call).status().code(), StatusCode::kNotFound);
  EXPECT_TRUE(server->client().Execute(call).ok());
}

TEST(Limits, NoMethodParsesAMessageOfMillionsOfEmptyObjects) {
  absl::Cord inputs;
  for (int i = 0; i < 1 << 21; ++i) AppendField(v1::Graph::kInputsFieldNumber, {}, inputs);
  absl::Cord registration;
  AppendField(v1::RegisterGraphRequest::kGraphFieldNumber, inputs, registration);
  const Channel channel(SharedServer().address(), {});
  for (const char* path : {"/fuseline.v1.Fuseline/RegisterGraph", "/fuseline.v1.Fuseline/Validate",
                           "/inference.GRPCInferenceService/ServerLive"}) {
    std::promise<std::string> message;
    const bool nested = std::string_view(path).ends_with("Graph");
    channel.StartUnary(
        path, ToByteBuffer(nested ? registration : inputs), absl::InfiniteFuture(),
        [&](const grpc::Status& status, auto&) { message.set_value(status.error_message()); });
    EXPECT_THAT(message.get_future().get(), HasSubstr("the message holds more than")) << path;
  }
}

TEST(Limits, ManyCallersWhoEachFitTheDeviceAreAllServed) {
  const auto server = ServerProcess::Start({"--max-device-memory=16MiB"}).value();
  const v1::ExecuteRequest request = Operation("add", {Ones({1200, 1}), Ones({1, 1024})});
  std::vector<std::future<absl::Status>> calls(16);
  for (auto& call : calls) {
    call =
        std::async(std::launch::async, [&] { return server->client().Execute(request).status(); });
  }
  for (auto& call : calls) EXPECT_EQ(call.get(), absl::OkStatus());
  // With less to spare than blocks are rounded by.
  ExpectRight(server->client(), Operation("add", {Ones({4000, 1}), Ones({1, 1024})}));
}

}  // namespace
}  // namespace fuseline::test
