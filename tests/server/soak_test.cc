// Everything at once against one server on loopback, for $SOAK_SECONDS or else a few. Every answer
// is checked.

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <iostream>
#include <map>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "client/channel.h"
#include "gtest/gtest.h"
#include "tests/support/requests.h"
#include "tests/support/server_process.h"
#include "tests/support/tensors.h"
#include "tests/support/verify.h"

namespace fuseline::test {
namespace {

namespace fs = std::filesystem;
using Reply = absl::StatusOr<v1::ExecuteResponse>;

constexpr absl::Duration kPatience = absl::Minutes(3);

class Requests {
 public:
  explicit Requests(uint64_t seed) : bits_(seed), tensors_(seed) {}

  int64_t UpTo(int64_t most) { return std::uniform_int_distribution<int64_t>(1, most)(bits_); }

  v1::ExecuteRequest Operator() {
    const int64_t m = UpTo(90);
    const int64_t n = UpTo(90);
    const int64_t k = UpTo(90);
    switch (UpTo(5)) {
      case 1:
        return Operation("add", {tensors_(kF32, {m, n, k}), tensors_(kF32, {m, n, k})});
      case 2:
        return Operation("gemm", {tensors_(kF32, {m + 8, k + 8}), tensors_(kF32, {k + 8, n + 8})});
      case 3:
        return Operation("reduce axes: [1]", {tensors_(kF32, {m + 1, n + 1, 8})});
      case 4:
        return Operation(
            "conv2d", {tensors_(kF32, {1, m / 4 + 4, n / 4 + 4, 8}), tensors_(kF32, {8, 3, 3, 8})});
      default:
        return Operation("relu", {tensors_(kS32, {m * n + k})});
    }
  }

  // One of more graphs than the server keeps.
  v1::ExecuteRequest Layer() {
    return GraphRequest({.inputs = {{"x", tensors_(kF32, {UpTo(200), 32})}},
                         .constants = {{"w", RandomTensors(UpTo(5))(kF32, {32, 32})}},
                         .nodes = {"p = gemm(x, w)", "y = relu(p)"}});
  }

  std::string Malformed() {
    v1::ExecuteRequest request = Operator();
    v1::Tensor& input = *request.mutable_inputs(0);
    const int64_t kind = UpTo(5);
    if (kind == 1) input.mutable_data()->pop_back();
    if (kind == 2) input.set_shape(0, UpTo(INT64_MAX) | int64_t{1} << 32);
    if (kind == 3) input.set_dtype(static_cast<v1::DataType>(100 + UpTo(100)));
    std::string bytes = request.SerializeAsString();
    if (kind == 4) bytes.pop_back();
    if (kind == 5) std::ranges::generate(bytes, std::ref(bits_));
    return bytes;
  }

 private:
  std::mt19937_64 bits_;
  RandomTensors tensors_;
};

grpc::Status CallRaw(const Channel& channel, const std::string& path, const std::string& bytes) {
  std::promise<grpc::Status> promise;
  std::future<grpc::Status> status = promise.get_future();
  const grpc::Slice slice(bytes);
  channel.StartUnary(path, {&slice, 1}, absl::Now() + kPatience,
                     [promise = std::move(promise)](const grpc::Status& result, auto&) mutable {
                       promise.set_value(result);
                     });
  return status.get();
}

class Soak : public testing::Test {
 protected:
  void SetUp() override {
    fs::create_directories(folder / "models");
    WriteModel(1);
    server =
        ServerProcess::Start({"--models", folder / "models", "--max-graphs=4", "--device-timeout=2",
                              "--max-connection-age=5", "--log-level=error", "--log-requests=none"},
                             {"OPENCL_LAYERS=" + (ProgramDir() / "libfuseline-faults.so").string(),
                              "FAULTS=" + folder.string()})
            .value();
  }

  void TearDown() override { fs::remove_all(folder); }

  void WriteModel(int addend) const {
    std::ofstream(folder / "draft") << absl::StrFormat(
        R"({"inputs": [{"name": "x", "dtype": "F32", "shape": [-1, 4]}],
            "constants": [{"name": "c", "dtype": "F32", "shape": [1], "values": [%d]}],
            "nodes": [{"name": "y", "inputs": ["x", "c"], "add": {}}], "outputs": ["y"]})",
        addend);
    fs::rename(folder / "draft", folder / "models" / "plus.json");
  }

  void Count(const std::string& what) {
    const absl::MutexLock lock(mutex);
    ++counts[what];
  }

  // Repeats a call as a user would, while the reason is a fault or an unloaded model.
  template <typename Call>
  auto Persist(Call call) {
    const absl::Time deadline = absl::Now() + kPatience;
    auto result = call();
    while (absl::Now() < deadline &&
           (absl::IsUnavailable(result.status()) || absl::IsInternal(result.status()) ||
            absl::IsResourceExhausted(result.status()))) {
      Count("repeated after " + absl::StatusCodeToString(result.status().code()));
      absl::SleepFor(absl::Milliseconds(100));
      result = call();
    }
    return result;
  }

  void Check(const v1::ExecuteRequest& request, const Reply& reply) {
    ASSERT_TRUE(reply.ok()) << reply.status() << "\n" << Summarize(request);
    ASSERT_EQ(Verify(request, *reply, /*samples=*/2000), absl::OkStatus()) << Summarize(request);
    Count("right");
  }

  void CallOperator(Client& client, Requests& requests) {
    const v1::ExecuteRequest request = requests.Operator();
    Check(request, Persist([&] { return client.Execute(request); }));
  }

  // Several at once, so that they batch.
  void CallGraph(Client& client, Requests& requests) {
    const v1::ExecuteRequest request = requests.Layer();
    const auto id = Persist([&] { return client.RegisterGraph(request.graph()); });
    ASSERT_TRUE(id.ok()) << id.status();
    std::vector<std::jthread> callers;
    for (int i = 0; i < 8; ++i) {
      v1::ExecuteRequest whole = request;
      *whole.mutable_inputs(0) = requests.Layer().inputs(0);
      callers.emplace_back([&, whole] {
        v1::ExecuteRequest call = whole;
        call.set_graph_id(*id);
        Check(whole, Persist([&] { return client.Execute(call); }));
      });
    }
  }

  void CallModel(Client& client, Requests& requests) {
    v1::ExecuteRequest call;
    call.set_model("plus");
    const int64_t rows = requests.UpTo(500);
    *call.add_inputs() = Filled(kF32, {rows, 4}, rows);
    const Reply reply = Persist([&] { return client.Execute(call); });
    ASSERT_TRUE(reply.ok()) << reply.status();
    const std::vector<double> sums = ValuesOf(reply->outputs(0));
    ASSERT_TRUE(sums == std::vector<double>(4 * rows, rows + 1) ||
                sums == std::vector<double>(4 * rows, rows + 2));
    Count("right");
  }

  // The client then hangs up on whatever the server still has.
  void CallImpatiently(Requests& requests) {
    Client client(server->address(), {.timeout = absl::Milliseconds(1), .connections = 1});
    for (int i = 0; i < 20; ++i) {
      const v1::ExecuteRequest request = requests.Operator();
      client.ExecuteAsync(request, [this, request](const Reply& reply) {
        if (reply.ok()) {
          Check(request, reply);
          return;
        }
        EXPECT_FALSE(absl::IsInvalidArgument(reply.status())) << reply.status();
        Count("impatient");
      });
      absl::SleepFor(absl::Milliseconds(2));
    }
  }

  void KillAClient() {
    const std::string command = absl::StrFormat(
        "exec timeout --foreground -s KILL 0.3 '%s' --server %s bench relu f32:100000 >/dev/null "
        "2>&1",
        ProgramDir() / "fuseline", server->address());
    // NOLINTNEXTLINE(concurrency-mt-unsafe, bugprone-command-processor)
    const int status = std::system(command.c_str());
    EXPECT_NE(status, 0);
    Count("killed clients");
  }

  void Reload(const Channel& channel, Requests& requests) {
    const std::string name = "\x12\x04plus";  // Both requests' model_name.
    const std::string path = "/inference.GRPCInferenceService/RepositoryModel";
    WriteModel(static_cast<int>(requests.UpTo(2)));
    if (requests.UpTo(4) == 1) {
      EXPECT_TRUE(CallRaw(channel, path + "Unload", name).ok());
    }
    const auto loaded = Persist([&]() -> absl::StatusOr<bool> {
      const grpc::Status status = CallRaw(channel, path + "Load", name);
      if (status.ok()) return true;
      return channel.Describe(status);
    });
    EXPECT_TRUE(loaded.ok()) << loaded.status();
    Count("reloads");
  }

  // A new context frees all that the old one held, so those faults are rare, and end early.
  void InjectFault(bool may_rebuild) {
    const int turn = faults++;
    std::string fault =
        std::array{"launch", "allocation", "kernel", "compile", "compiler_crash"}[turn % 5];
    if (may_rebuild && turn % 40 == 3) fault = "lose";
    if (may_rebuild && turn % 120 == 6) fault = "hang";
    const fs::path armed = folder / (fault + ".once");
    std::ofstream(armed).close();
    Count("armed " + fault);
    if (fault != "hang") return;
    const absl::Time deadline = absl::Now() + kPatience;
    while (server->Metric("device_healthy") == server->client().ListDevices()->devices_size() ||
           fs::exists(armed)) {
      ASSERT_LT(absl::Now(), deadline) << "the hang went unnoticed";
      if (over && fs::remove(armed)) return;
      absl::SleepFor(absl::Milliseconds(100));
    }
    fs::remove(folder / "hanging");
  }

  double ResidentMegabytes() const {
    double pages = 0;
    std::ifstream(absl::StrCat("/proc/", server->pid(), "/statm")) >> pages >> pages;
    return pages * getpagesize() / 1e6;
  }

  const fs::path folder = absl::StrCat(testing::TempDir(), "fuseline-soak-", getpid());
  std::unique_ptr<ServerProcess> server;
  std::atomic<bool> over = false;
  int faults = 0;
  absl::Mutex mutex;
  std::map<std::string, int64_t> counts;
};

double Median(absl::Span<const double> samples) {
  std::vector<double> sorted(samples.begin(), samples.end());
  std::ranges::sort(sorted);
  return sorted[sorted.size() / 2];
}

TEST_F(Soak, NoAnswerIsWrongOrMissingAndMemoryStaysFlat) {
  const char* given = secure_getenv("SOAK_SECONDS");
  const int seconds = std::clamp(given == nullptr ? 20 : std::stoi(given), 4, 7200);
  const absl::Time last_quarter = absl::Now() + absl::Seconds(0.75 * seconds);
  Client streaming(server->address(), {.timeout = kPatience, .attempts = 1});
  Client unary(server->address(), {.timeout = kPatience, .stream = false, .attempts = 1});
  // With gRPC's retries, for the rare call that meets the end of an aged connection.
  const Channel channel(server->address(), {});
  const std::vector<std::pair<int, std::function<void(Requests&)>>> actors = {
      {0, [&](Requests& each) { CallOperator(streaming, each); }},
      {0, [&](Requests& each) { CallOperator(unary, each); }},
      {50, [&](Requests& each) { CallGraph(streaming, each); }},
      {5, [&](Requests& each) { CallModel(unary, each); }},
      {20,
       [&](Requests& each) {
         const grpc::Status status =
             CallRaw(channel, "/fuseline.v1.Fuseline/Execute", each.Malformed());
         EXPECT_EQ(status.error_code(), grpc::INVALID_ARGUMENT) << status.error_message();
         Count("malformed");
       }},
      {200, [&](Requests& each) { CallImpatiently(each); }},
      {3000, [&](Requests&) { KillAClient(); }},
      {1000, [&](Requests& each) { Reload(channel, each); }},
      {1000, [&](Requests&) { InjectFault(absl::Now() < last_quarter); }}};

  std::vector<double> megabytes;
  {
    std::vector<std::jthread> threads;
    threads.reserve(actors.size());
    for (const auto& actor : actors) {
      threads.emplace_back([&, seed = threads.size()] {
        for (Requests requests(seed); !over && !HasFailure();) {
          absl::SleepFor(absl::Milliseconds(actor.first));
          actor.second(requests);
        }
      });
    }
    while (std::ssize(megabytes) < seconds && !HasFailure()) {
      absl::SleepFor(absl::Seconds(1));
      megabytes.push_back(ResidentMegabytes());
    }
    over = true;
  }
  for (const auto& [what, count] : counts) std::cout << what << ": " << count << "\n";
  for (const char* metric : {"plans_total", "batch_retries_total", "device_failures_total"}) {
    std::cout << metric << ": " << server->Metric(metric) << "\n";
  }
  ASSERT_FALSE(HasFailure());
  EXPECT_GT(counts["right"], 0);
  for (int tries = 0; server->Metric("queue_depth") > 0 || server->Metric("device_healthy") == 0;
       ++tries) {
    ASSERT_LT(tries, 600) << "a request was never answered";
    absl::SleepFor(absl::Milliseconds(100));
  }
  EXPECT_EQ(server->Stop(), 0);

  std::array<double, 4> quarters{};
  for (int i = 0; i < 4; ++i) {
    quarters.at(i) = Median(absl::MakeSpan(megabytes).subspan(i * seconds / 4, seconds / 4));
    std::cout << "median megabytes in quarter " << i + 1 << ": " << quarters.at(i) << "\n";
  }
  constexpr int kWarmUpSeconds = 150;
  if (seconds / 4 >= kWarmUpSeconds) {
    EXPECT_LT(quarters[3], 1.1 * quarters[1]);
  }
}

}  // namespace
}  // namespace fuseline::test
