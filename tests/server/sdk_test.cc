// What the C++ SDK adds to the API: the builder, and replicas.

#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "fuseline/builder.h"
#include "fuseline/tensor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/requests.h"
#include "tests/support/server_process.h"
#include "tests/support/tensors.h"
#include "tests/support/verify.h"

namespace fuseline::test {
namespace {

using testing::ElementsAre;

TEST(Sdk, TheBuilderHasEveryOperatorAndNamesItsOutputs) {
  expr::Builder builder;
  const expr::Symbol x = builder.Input("x", v1::F32, {-1});
  const expr::Symbol y = expr::Relu(x);
  const std::vector<expr::Symbol> all = {x + y,
                                         x - y,
                                         x * y,
                                         expr::Gemm(x, y, y),
                                         expr::MatMul(x, y),
                                         expr::Conv2d(x, y),
                                         expr::LocallyConnected(x, y),
                                         expr::Sigmoid(x),
                                         expr::Tanh(x),
                                         expr::Clamp(x, {}),
                                         expr::Cast(x, {}),
                                         expr::Reduce(x),
                                         expr::Pool2d(x),
                                         expr::Resize(x, {}),
                                         expr::Softmax(x),
                                         expr::Reshape(x, {1}),
                                         expr::Transpose(x)};
  const v1::Graph graph = builder.Build({{"y", y}, {"again", y}, {"echo", x}}).value();
  std::set<int> operators;
  for (const v1::Node& node : graph.nodes()) operators.insert(node.op_case());
  EXPECT_EQ(std::ssize(operators), v1::Node::descriptor()->FindOneofByName("op")->field_count());
  EXPECT_THAT(graph.outputs(), ElementsAre("y", "y", "x"));
  EXPECT_THAT(graph.nodes(4).inputs(), ElementsAre("x", "y", "y"));
}

TEST(Sdk, SymbolsOfTwoBuildersDoNotMix) {
  expr::Builder first;
  expr::Builder second;
  const expr::Symbol x = first.Input("x", v1::F32, {1});
  const expr::Symbol sum = x + second.Input("x", v1::F32, {1});
  EXPECT_FALSE(first.Build({{"y", sum}}).ok());
  EXPECT_FALSE(second.Build({{"y", x}}).ok());
}

TEST(Sdk, TensorsAndFailuresAreTyped) {
  Client& client = SharedServer().client();
  const v1::Tensor x = MakeTensor({2}, std::vector<int32_t>{-1, 2});
  const v1::Tensor y = client.Execute(Operation("relu", {x})).value().outputs(0);
  EXPECT_THAT(ElementsOf<int32_t>(y).value(), ElementsAre(0, 2));
  EXPECT_FALSE(ElementsOf<float>(y).ok());
  const absl::Status status = client.Execute(Operation("add", {x})).status();
  EXPECT_EQ(ValidationFailureOf(status).value_or(v1::ValidationFailure()).reason(),
            "operand_count");
  EXPECT_FALSE(ValidationFailureOf(absl::NotFoundError("")));
}

TEST(Sdk, EachReplicaLearnsAGraphFromTheFirstCallThatNeedsIt) {
  std::vector<std::unique_ptr<ServerProcess>> replicas(3);
  std::vector<std::string> addresses;
  addresses.reserve(replicas.size());
  for (auto& each : replicas)
    addresses.push_back((each = ServerProcess::Start().value())->address());
  Client client("ipv4:" + absl::StrJoin(addresses, ","), {.connections = 1, .stream = false});
  RandomTensors random;
  const v1::ExecuteRequest request = GraphRequest({.inputs = {{"x", random(kF32, {2, 256})}},
                                                   .constants = {{"w", random(kF32, {256, 256})}},
                                                   .nodes = {"y = gemm(x, w)"}});
  v1::ExecuteRequest call = request;
  call.set_graph_id(client.RegisterGraph(request.graph()).value());
  const auto misses = [&] {
    double sum = 0;
    for (int i = 0; i < 30; ++i)
      EXPECT_EQ(Verify(request, client.Execute(call).value()), absl::OkStatus());
    for (const auto& each : replicas) sum += each->Metric("requests_total{code=\"NOT_FOUND\"");
    return sum;
  };
  const double early = misses();
  EXPECT_GT(early, 0);
  EXPECT_EQ(misses(), early);
  for (const auto& each : replicas) EXPECT_GT(each->Metric("batch_size_sum"), 10);
}

}  // namespace
}  // namespace fuseline::test
