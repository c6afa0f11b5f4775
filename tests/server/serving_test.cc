// The real server, as a caller and an operator see it.

#include <unistd.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <future>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "graph/failure.h"
#include "gtest/gtest.h"
#include "tests/support/requests.h"
#include "tests/support/server_process.h"
#include "tests/support/tensors.h"
#include "tests/support/verify.h"
#include "worker/sha256.h"

namespace fuseline::test {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using Reply = absl::StatusOr<v1::ExecuteResponse>;

std::future<Reply> Send(Client& client, const v1::ExecuteRequest& request) {
  auto promise = std::make_shared<std::promise<Reply>>();
  client.ExecuteAsync(request, [promise](Reply reply) { promise->set_value(std::move(reply)); });
  return promise->get_future();
}

void ExpectRight(const v1::ExecuteRequest& request, const Reply& reply) {
  ASSERT_TRUE(reply.ok()) << reply.status();
  EXPECT_EQ(Verify(request, *reply), absl::OkStatus());
}

class Serving : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(empty_cache); }

  static std::unique_ptr<ServerProcess> Start(const std::vector<std::string>& flags = {}) {
    return ServerProcess::Start(flags).value();
  }

  // A dense layer. The weights are the same in each call.
  v1::ExecuteRequest Layer(int64_t rows) {
    return GraphRequest({.inputs = {{"x", random(kF32, {rows, 256})}},
                         .constants = {{"w", RandomTensors(7)(kF32, {256, 256})}},
                         .nodes = {"p = gemm(x, w)", "y = relu(p)"}});
  }

  static v1::ExecuteRequest ById(v1::ExecuteRequest request, const std::string& id) {
    request.set_graph_id(id);
    return request;
  }

  RandomTensors random;
  const std::string empty_cache = absl::StrCat(testing::TempDir(), "fuseline-cache-", getpid());
};

TEST_F(Serving, AGraphIsNamedByItsSha256AndTakesAnyBatchSize) {
  const auto server = Start();
  Client& client = server->client();
  const std::string id = Sha256(Layer(1).graph().SerializeAsString());
  EXPECT_EQ(client.Execute(ById(Layer(1), id)).status().code(), StatusCode::kNotFound);
  EXPECT_EQ(client.RegisterGraph(Layer(1).graph()).value(), id);
  EXPECT_EQ(client.RegisterGraph(Layer(1).graph()).value(), id);
  for (const int64_t rows : {1, 0, 3, 300}) {
    const v1::ExecuteRequest request = Layer(rows);
    ExpectRight(request, client.Execute(ById(request, id)));
  }
}

TEST_F(Serving, NewBatchSizesCompileNothingAndKeepOneCopyOfTheWeights) {
  const auto server = Start({"--kernel-cache", empty_cache});
  const std::string id = server->client().RegisterGraph(Layer(1).graph()).value();
  EXPECT_GE(server->Metric("device_memory_bytes"), 256 * 256 * 4);
  ASSERT_TRUE(server->client().Execute(ById(Layer(1), id)).ok());
  const double compiles = server->Metric("kernel_compiles_total");
  const double memory = server->Metric("device_memory_bytes");
  const double staging = server->Metric("staging_bytes");
  for (int64_t rows = 1; rows <= 40; ++rows) {
    ASSERT_TRUE(server->client().Execute(ById(Layer(rows), id)).ok());
  }
  EXPECT_EQ(server->Metric("kernel_compiles_total"), compiles);
  EXPECT_EQ(server->Metric("device_memory_bytes"), memory);
  EXPECT_EQ(server->Metric("staging_bytes"), staging);
}

TEST_F(Serving, OnlyACallThatRunsKeepsItsGraph) {
  const auto server = Start();
  Client& client = server->client();
  v1::ExecuteRequest request = Layer(1);
  request.set_keep_graph(true);
  const v1::ExecuteRequest by_id = ById(Layer(1), Sha256(request.graph().SerializeAsString()));
  ASSERT_TRUE(client.Validate(request).ok());
  ASSERT_TRUE(client.Explain(request).ok());
  EXPECT_EQ(client.Validate(by_id).status().code(), StatusCode::kNotFound);
  ExpectRight(request, client.Execute(request));
  EXPECT_EQ(client.Validate(by_id).status(), absl::OkStatus());
}

TEST_F(Serving, RegistrationRefusesAGraphOnlyIfItCanNeverRun) {
  const auto verdict = [&](const Shape& other, const std::string& node) {
    const v1::ExecuteRequest request =
        GraphRequest({.inputs = {{"x", Declared(kF32, {1, 8, 8, 2})}, {"b", Declared(kF32, {1})}},
                      .constants = {{"w", random(kF32, other)}},
                      .nodes = {node}});
    const absl::Status status = SharedServer().client().RegisterGraph(request.graph()).status();
    return GetFailure(status).value_or(Failure{status.ToString()}).reason;
  };
  EXPECT_EQ(verdict({4, 3, 3, 3}, "y = conv2d(x, w)"), "shape_mismatch");
  EXPECT_EQ(verdict({1}, "y = clamp(x) min: 5 max: 1"), "bad_attribute");
  EXPECT_EQ(verdict({4, 3, 3, 2}, "y = conv2d(x, w, b)"), "OK");
  EXPECT_EQ(verdict({1}, "y = reshape(x) shape: [7, -1]"), "OK");
}

TEST_F(Serving, ConcurrentCallsShareBatchesAndBadOnesDisturbNobody) {
  const auto server = Start();
  const std::string id = server->client().RegisterGraph(Layer(1).graph()).value();
  std::vector<v1::ExecuteRequest> requests;
  requests.reserve(60);
  for (int i = 0; i < 60; ++i) requests.push_back(Layer(1 + i % 3));
  std::vector<v1::ExecuteRequest> sent;
  for (int i = 0; i < 1200; ++i) {
    sent.push_back(ById(requests[i % 60], id));
    if (i % 10 == 0) sent.back().mutable_inputs(0)->mutable_data()->pop_back();
  }
  std::vector<std::future<Reply>> replies;
  replies.reserve(sent.size());
  for (const v1::ExecuteRequest& request : sent) replies.push_back(Send(server->client(), request));
  for (int i = 0; i < 1200; ++i) {
    const Reply reply = replies[i].get();
    EXPECT_EQ(reply.status().code(), i % 10 == 0 ? StatusCode::kInvalidArgument : StatusCode::kOk);
    if (reply.ok() && i % 7 == 0) ExpectRight(requests[i % 60], reply);
  }
  EXPECT_EQ(server->Metric("batch_size_sum"), 1080);
  EXPECT_LT(server->Metric("batch_size_count"), 1080);
}

TEST_F(Serving, AFailureReachesTheCallerAndTheMetricsWithItsReason) {
  const auto server = Start();
  const v1::ExecuteRequest request = GraphRequest(
      {.inputs = {{"x", random(kF32, {2, 3})}}, .nodes = {"private_name = gemm(x, x)"}});
  const absl::Status status = server->client().Execute(request).status();
  EXPECT_EQ(server->client().Validate(request).status(), status);
  const Failure failure = GetFailure(status).value_or(Failure{});
  EXPECT_EQ(failure.node, "private_name");
  EXPECT_EQ(failure.op, "gemm");
  EXPECT_EQ(failure.reason, "shape_mismatch");
  EXPECT_EQ(server->Metric(R"(validation_failures_total{op="gemm",reason="shape_mismatch"})"), 2);
  EXPECT_EQ(server->Metric(R"(requests_total{code="INVALID_ARGUMENT",method="Execute"})"), 1);
  EXPECT_THAT(server->Scrape(), testing::Not(testing::HasSubstr("private_name")));
}

TEST_F(Serving, MetricsCountWhatRan) {
  const auto server = Start();
  const v1::ExecuteRequest request = Operation("relu", {random(kF32, {100})});
  for (int i = 0; i < 3; ++i) ExpectRight(request, server->client().Execute(request));
  for (const std::string name :
       {R"(requests_total{code="OK",method="Execute"})", "request_duration_seconds_count",
        "queue_duration_seconds_count", "device_duration_seconds_count", "batch_size_count"}) {
    EXPECT_EQ(server->Metric(name), 3) << name;
  }
  EXPECT_EQ(server->Metric(R"(cache_hits_total{cache="plan")"), 2);
  EXPECT_GT(server->Metric("device_busy_seconds_total"), 0);
  EXPECT_THAT(server->Scrape(), testing::HasSubstr("\nfuseline_queue_depth 0\n"));
}

TEST_F(Serving, ARequestWhoseDeadlinePassesDuringACompileNeverRuns) {
  const auto server = Start({"--kernel-cache", empty_cache});
  const v1::ExecuteRequest cold =
      Operation("conv2d", {random(kF16, {1, 9, 9, 8}), random(kF16, {24, 3, 3, 8})});
  for (const bool stream : {true, false}) {
    Client hurried(server->address(), {.timeout = absl::Milliseconds(20), .stream = stream});
    EXPECT_EQ(hurried.Execute(cold).status().code(), StatusCode::kDeadlineExceeded);
  }
  ExpectRight(cold, server->client().Execute(cold));
  EXPECT_EQ(server->Metric("batch_size_sum"), 1);
}

TEST_F(Serving, ProgramsOutlastTheProcessAndADamagedOneIsCompiledAgain) {
  const v1::ExecuteRequest request = Operation("tanh", {random(kF32, {100})});
  const auto compiles_of_a_new_server = [&] {
    const auto server = Start({"--kernel-cache", empty_cache});
    ExpectRight(request, server->client().Execute(request));
    return server->Metric("kernel_compiles_total");
  };
  const double cold = compiles_of_a_new_server();
  EXPECT_GT(cold, 0);
  EXPECT_EQ(compiles_of_a_new_server(), 0);
  for (const fs::directory_entry& file : fs::directory_iterator(empty_cache + "/programs")) {
    fs::resize_file(file, file.file_size() / 2);
  }
  EXPECT_EQ(compiles_of_a_new_server(), cold);
}

TEST_F(Serving, TensorsOfTensOfMegabytesNeedNoSettings) {
  const v1::Tensor bytes = random(kU8, {40 << 20});
  const Reply reply = SharedServer().client().Execute(Operation("relu", {bytes}));
  ASSERT_TRUE(reply.ok()) << reply.status();
  EXPECT_TRUE(reply->outputs(0).data() == bytes.data());
}

// Each size is a limit of copying, on the wire, of the stream or in staging.
TEST_F(Serving, TensorsOnBothSidesOfEachLimitBatchTogetherOnAStreamOrOff) {
  for (const bool stream : {true, false}) {
    Client client(SharedServer().address(), {.stream = stream});
    std::vector<v1::ExecuteRequest> requests;
    for (const int64_t size : {0, 2047, 2048, 2049, 16000, 16500, 65535, 65536, 300'000}) {
      for (int i = 0; i < 4; ++i) {
        requests.push_back(Operation("add", {random(kU8, {size}), random(kU8, {size})}));
        requests.push_back(Operation("sub", {random(kU8, {1}), random(kU8, {2, size})}));
      }
    }
    std::vector<std::future<Reply>> replies;
    replies.reserve(requests.size());
    for (const v1::ExecuteRequest& request : requests) replies.push_back(Send(client, request));
    for (size_t i = 0; i < requests.size(); ++i) {
      const Reply reply = replies[i].get();
      ASSERT_TRUE(reply.ok()) << reply.status();
      EXPECT_EQ(Verify(requests[i], *reply, /*samples=*/1000), absl::OkStatus());
    }
  }
}

TEST_F(Serving, NeighboursInAMessageThatDifferInAnyWayAreEachValidated) {
  const v1::Tensor x = random(kF32, {2, 2});
  const v1::Tensor y = random(kF32, {2, 2});
  const v1::ExecuteRequest graph =
      GraphRequest({.inputs = {{"a", x}, {"b", y}}, .nodes = {"c = sub(a, b)"}});
  v1::ExecuteRequest swapped = graph;
  swapped.mutable_inputs()->SwapElements(0, 1);
  v1::Tensor torn = y;
  torn.mutable_data()->pop_back();
  const std::vector<v1::ExecuteRequest> requests = {Operation("sub", {x, y}),
                                                    Operation("sub", {y, x}),
                                                    Operation("add", {y, x}),
                                                    Operation("add", {y, random(kF32, {2})}),
                                                    Operation("add", {x, y}),
                                                    Operation("add", {x, torn}),
                                                    graph,
                                                    graph,
                                                    swapped,
                                                    swapped};
  Client client(SharedServer().address(), {.connections = 1});
  const std::string id = client.RegisterGraph(graph.graph()).value();
  std::vector<std::future<Reply>> replies;
  for (size_t i = 0; i < 50 * requests.size(); ++i) {
    const v1::ExecuteRequest& request = requests[i % requests.size()];
    replies.push_back(Send(client, request.has_graph() ? ById(request, id) : request));
  }
  for (size_t i = 0; i < replies.size(); ++i) {
    const v1::ExecuteRequest& request = requests[i % requests.size()];
    if (request.inputs(1).data() == torn.data()) {
      EXPECT_EQ(replies[i].get().status().code(), StatusCode::kInvalidArgument);
    } else {
      ExpectRight(request.has_graph() ? graph : request, replies[i].get());
    }
  }
}

TEST_F(Serving, ThousandsOfTightDeadlinesAreEachAnsweredOnce) {
  const auto server = Start();
  const std::string id = server->client().RegisterGraph(Layer(1).graph()).value();
  const v1::ExecuteRequest request = ById(Layer(8), id);
  std::atomic<int> answers = 0;
  for (const int milliseconds : {1, 2, 3, 4}) {
    Client client(server->address(),
                  {.timeout = absl::Milliseconds(milliseconds), .stream = milliseconds % 2 == 0});
    for (int i = 0; i < 500; ++i) {
      client.ExecuteAsync(request, [&](const Reply& reply) {
        EXPECT_TRUE(reply.ok() || absl::IsDeadlineExceeded(reply.status()) ||
                    reply.status().message() == "the queue is full until past the deadline")
            << reply.status();
        ++answers;
      });
    }
  }
  EXPECT_EQ(answers, 2000);
  EXPECT_TRUE(server->client().Execute(request).ok());
  EXPECT_EQ(server->Stop(), 0);
}

TEST_F(Serving, AUnixSocketServesBesideAPortAndOutlastsARestart) {
  const std::string socket = "unix:" + empty_cache + ".socket";
  auto server = Start({"--listen", "127.0.0.1:0," + socket});
  EXPECT_FALSE(ServerProcess::Start({"--listen", socket}).ok());
  Client client(socket, {.connections = 1});
  const v1::ExecuteRequest request = Layer(2);
  const v1::ExecuteRequest by_id = ById(request, client.RegisterGraph(request.graph()).value());
  ExpectRight(request, client.Execute(by_id));
  ExpectRight(request, server->client().Execute(by_id));

  EXPECT_EQ(server->Stop(), 0);  // Although the client's stream is open.
  EXPECT_EQ(client.Execute(by_id).status().code(), StatusCode::kUnavailable);
  server = Start({"--listen", socket});
  Reply reply = client.Execute(by_id);
  for (int tries = 0; absl::IsUnavailable(reply.status()) && tries < 500; ++tries) {
    absl::SleepFor(absl::Milliseconds(20));
    reply = client.Execute(by_id);
  }
  ExpectRight(request, reply);
}

TEST_F(Serving, ASecondServerOnTheSamePortDoesNotStart) {
  const auto server = Start();
  EXPECT_FALSE(ServerProcess::Start({"--listen", server->address()}).ok());
  EXPECT_FALSE(ServerProcess::Start({"--metrics", server->metrics_address()}).ok());
  EXPECT_EQ(server->Stop(), 0);
}

TEST_F(Serving, AChoiceOfDevicesThatAreNotThereIsRefused) {
  const v1::ListDevicesResponse list = SharedServer().client().ListDevices().value();
  const bool has_gpu = list.devices(0).kind() == "gpu";
  EXPECT_EQ(ServerProcess::Start({"--devices", "gpu"}).ok(), has_gpu);
  EXPECT_TRUE(ServerProcess::Start({"--devices", "0"}).ok());
  EXPECT_FALSE(ServerProcess::Start({"--devices", "0,99"}).ok());
}

TEST_F(Serving, AHopperGpuPassesTheCheckOfItsMainLoop) {
  const v1::Device device = SharedServer().client().ListDevices().value().devices(0);
  if (!absl::StrContains(device.name(), "NVIDIA H")) GTEST_SKIP() << "on " << device.name();
  EXPECT_EQ(device.main_loop(), "hopper");
}

}  // namespace
}  // namespace fuseline::test
