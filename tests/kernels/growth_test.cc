// Decoding, validating and planning a graph ten times as large must take about ten times as long.
// Each case prints its figures, and GROWTH_VALUES=65000 takes them all to the limit.

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "graph/onnx/import.h"
#include "gtest/gtest.h"
#include "kernels/plan.h"
#include "onnx/defs/parser.h"
#include "server/decode_graph.h"
#include "server/graph_model.h"
#include "tests/support/requests.h"
#include "tests/support/tensors.h"

namespace fuseline::test {
namespace {

using absl::StrAppendFormat;
using absl::StrCat;
using absl::StrFormat;

constexpr Target kHopper = {MainLoop::kHopper, 132, 1, 4352};

struct Cost {
  double validation_seconds = 0;
  double planning_seconds = 0;
  double megabytes = 0;  // That the graph and its plan hold.
};

// Less the kernel's time, since a virtual machine is slow to map the fresh pages of a large job.
double Seconds() {
  rusage usage = {};
  getrusage(RUSAGE_THREAD, &usage);
  return absl::ToDoubleSeconds(absl::DurationFromTimeval(usage.ru_utime));
}

double Megabytes() {
  const struct mallinfo heap = mallinfo();  // NOLINT(concurrency-mt-unsafe)
  return 1e-6 * (static_cast<uint32_t>(heap.uordblks) + static_cast<uint32_t>(heap.hblkhd));
}

template <typename Decode>
Cost CostOf(Decode decode) {
  const double held = Megabytes();
  const double start = Seconds();
  const std::shared_ptr<const Graph> graph = decode();
  const auto signature = InferSignature(*graph, TypesAt(InputPorts(*graph), 4, 4)).value();
  const double validated = Seconds();
  const Plan plan =
      MakePlan(*graph, InferTypes(*graph, signature->inputs).value(), kHopper).value();
  return {validated - start, Seconds() - validated, Megabytes() - held};
}

Cost CostOf(GraphSpec spec) {
  const std::string bytes = GraphRequest(std::move(spec)).graph().SerializeAsString();
  return CostOf([&] {
    v1::Graph graph;
    EXPECT_TRUE(graph.ParseFromString(bytes));
    return DecodeGraph(graph, GraphId(graph)).value();
  });
}

// The body makes y from v0.
Cost CostOfOnnx(const std::string& body) {
  const std::string text =
      StrCat(R"(<ir_version: 8, opset_import: ["": 17]> g (float[n,2,2] v0) => (float[?,?,?] y))",
             "<float[2,2] w = {1,2,3,4}, float[2] b = {1,2}, float c = {1}> {", body, "}");
  onnx::ModelProto model;
  EXPECT_TRUE(onnx::OnnxParser::Parse(model, text.c_str()).IsOK());
  const std::filesystem::path file = StrCat(testing::TempDir(), "growth", getpid(), ".onnx");
  std::ofstream(file, std::ios::binary) << model.SerializeAsString();
  const Cost cost = CostOf([&] {
    const std::shared_ptr<Model> imported = ImportOnnx(file, "id").value();
    return imported->Specialize(TypesAt(imported->inputs(), 4, 4), {}).value()->graph;
  });
  std::filesystem::remove(file);
  return cost;
}

// `values` should be enough for a quadratic term to show.
template <typename CostAt>
void ExpectLinear(int values, CostAt cost_at) {
  if (const char* given = secure_getenv("GROWTH_VALUES")) {
    ASSERT_TRUE(absl::SimpleAtoi(given, &values));
  }
  cost_at(100);  // Whatever is done only once.
  const Cost small = cost_at(values / 10);
  const Cost large = cost_at(values);
  std::cout << StrFormat("validation %.3f to %.3f s, planning %.3f to %.3f s, %.1f to %.1f MB\n",
                         small.validation_seconds, large.validation_seconds, small.planning_seconds,
                         large.planning_seconds, small.megabytes, large.megabytes);
  // Between linear and quadratic, with room for the caches and the clock.
  EXPECT_LT(large.validation_seconds, 30 * small.validation_seconds + 0.1);
  EXPECT_LT(large.planning_seconds, 30 * small.planning_seconds + 0.1);
  EXPECT_LT(large.megabytes, 15 * small.megabytes + 1);
}

GraphSpec WithInput() { return {.inputs = {{"v0", Declared(kF32, {4, 4, 8})}}}; }

TEST(Growth, OfAChainIsLinear) {
  for (const char* op : {"tanh", "transpose", "softmax"}) {
    ExpectLinear(5'000, [&](int values) {
      GraphSpec spec = WithInput();
      for (int i = 0; i < values; ++i)
        spec.nodes.push_back(StrFormat("v%d = %s(v%d)", i + 1, op, i));
      return CostOf(std::move(spec));
    });
  }
}

TEST(Growth, OfDiamondsIsLinear) {
  ExpectLinear(5'000, [](int values) {
    GraphSpec spec = WithInput();
    for (int i = 0; i < values / 3; ++i) {
      spec.nodes.insert(spec.nodes.end(),
                        {StrFormat("a%d = relu(v%d)", i, i), StrFormat("b%d = tanh(v%d)", i, i),
                         StrFormat("v%d = add(a%d, b%d)", i + 1, i, i)});
    }
    return CostOf(std::move(spec));
  });
}

// Every other input is freed early, and leaves a gap in the arena that is too small for any result.
TEST(Growth, OfAWideGraphIsLinear) {
  ExpectLinear(65'000, [](int values) {
    GraphSpec spec = WithInput();
    for (int i = 0; i < values / 3; ++i) {
      spec.inputs.emplace_back(StrCat("freed", i), Declared(kF32, {4, 1, 1}));
      spec.inputs.emplace_back(StrCat("kept", i), Declared(kF32, {4, 1, 1}));
      spec.nodes.push_back(StrFormat("y%d = add(v0, freed%d)", i, i));
      spec.outputs.push_back(StrCat("y", i));
    }
    return CostOf(std::move(spec));
  });
}

TEST(Growth, OfAModelWithManyDistinctSizesIsLinear) {
  ExpectLinear(10'000, [](int values) {
    GraphSpec spec = WithInput();
    for (int i = 1; i < values; ++i) spec.inputs.emplace_back(StrCat("x", i), Declared(kF32, {i}));
    spec.nodes = {"y = relu(v0)"};
    const auto graph = DecodeGraph(GraphRequest(std::move(spec)).graph(), "id").value();
    const double start = Seconds();
    EXPECT_TRUE(MakeGraphModel(graph).ok());
    return Cost{.validation_seconds = Seconds() - start};
  });
}

// The two forms whose elements decoding must look at.
TEST(Growth, OfATensorIsLinear) {
  for (const DType dtype : {DType::kBool, DType::kF16}) {
    ExpectLinear(5'000, [&](int rows) {
      v1::Tensor tensor = Declared({dtype}, {rows, 256});
      if (dtype == DType::kBool) {
        tensor.mutable_data()->resize(size_t{256} * rows);
      } else {
        tensor.mutable_values()->resize(256 * rows, 1);
      }
      const grpc::ByteBuffer bytes = ToByteBuffer(tensor.SerializeAsCord());
      const double held = Megabytes();
      const double start = Seconds();
      v1::Tensor parsed;
      const Payloads payloads = Payloads::Parse(bytes, &parsed).value();
      const auto decoded = DecodedTensor::From("input", parsed, {&payloads});
      EXPECT_TRUE(decoded.ok());
      return Cost{Seconds() - start, 0, Megabytes() - held};
    });
  }
}

TEST(Growth, OfOnnxProjectionsIsLinear) {
  ExpectLinear(20'000, [](int values) {
    std::string body;
    const int layers = values / 15;
    for (int i = 0; i < layers; ++i) {
      for (const char* name : {"q", "k", "u"})
        StrAppendFormat(&body, "p%1$s%2$d = MatMul(v%2$d, w) %1$s%2$d = Add(p%1$s%2$d, b) ", name,
                        i);
      StrAppendFormat(&body, "v%2$d = Sum(q%1$d, k%1$d, u%1$d) ", i, i + 1);
    }
    return CostOfOnnx(StrCat(body, "y = Neg(v", layers, ")"));
  });
}

TEST(Growth, OfOnnxConcatenationsIsLinear) {
  ExpectLinear(65'000, [](int values) {
    std::string body;
    std::string parts = "v0";
    for (int i = 0; i < values / 8; ++i) {
      StrAppendFormat(&body, "n%1$d = Neg(v0) c%1$d = Concat<axis=1>(v0, n%1$d, v0) ", i);
      StrAppendFormat(&body, "m%1$d = Neg(c%1$d) ", i);
      StrAppendFormat(&parts, ", m%d", i);
    }
    return CostOfOnnx(StrCat(body, "y = Concat<axis=1>(", parts, ")"));
  });
}

// Each power asks whether its exponent is known, and the host cannot compute any of them.
TEST(Growth, OfOnnxConstantsIsLinear) {
  ExpectLinear(10'000, [](int values) {
    std::string body = "e0 = Sin(c) ";
    for (int i = 0; i < values / 2; ++i)
      StrAppendFormat(&body, "e%2$d = Neg(e%1$d) v%2$d = Pow(v%1$d, e%2$d) ", i, i + 1);
    return CostOfOnnx(StrCat(body, "y = Neg(v", values / 2, ")"));
  });
}

}  // namespace
}  // namespace fuseline::test
