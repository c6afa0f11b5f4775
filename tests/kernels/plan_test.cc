// What plans cost, on devices that need not be here.

#include "kernels/plan.h"

#include <set>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/probe.h"
#include "server/decode_graph.h"
#include "tests/support/requests.h"
#include "tests/support/tensors.h"

namespace fuseline::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr Target kCpu = {MainLoop::kCpu, 8, 8};
constexpr Target kPortable = {MainLoop::kPortable, 60};
constexpr Target kAmpere = {MainLoop::kAmpere, 108, 1, 4352};
constexpr Target kHopper = {MainLoop::kHopper, 132, 1, 4352};

absl::StatusOr<Plan> TryPlan(GraphSpec spec, const Target& target) {
  const v1::ExecuteRequest request = GraphRequest(std::move(spec));
  const std::shared_ptr<const Graph> graph = DecodeGraph(request.graph(), "").value();
  std::vector<TensorType> inputs;
  for (const v1::Tensor& input : request.inputs()) inputs.push_back(TypeOf(input));
  return MakePlan(*graph, InferTypes(*graph, inputs).value(), target);
}

Plan PlanFor(GraphSpec spec, const Target& target) {
  return TryPlan(std::move(spec), target).value();
}

std::vector<std::string> Kernels(const Plan& plan) {
  std::vector<std::string> names;
  names.reserve(plan.launches.size());
  for (const Launch& launch : plan.launches) names.push_back(launch.kernel);
  return names;
}

GraphSpec ResidualBlock(int64_t batch, int64_t side) {
  return {.inputs = {{"x", Declared(kF16, {batch, side, side, 64})}},
          .constants = {{"w", Filled(kF16, {64, 3, 3, 64}, 1)}, {"b", Filled(kF16, {64}, 1)}},
          .nodes = {"c = conv2d(x, w, b) pad: [1, 1, 1, 1]", "s = add(c, x)", "y = relu(s)"}};
}

TEST(Plans, ConvolutionBiasAddAndReluAreOneKernelOnEveryMainLoop) {
  EXPECT_THAT(Kernels(PlanFor(ResidualBlock(2, 14), kCpu)), ElementsAre("matrix_cpu"));
  EXPECT_THAT(Kernels(PlanFor(ResidualBlock(2, 14), kPortable)), ElementsAre("matrix_portable"));
  EXPECT_THAT(Kernels(PlanFor(ResidualBlock(2, 14), kAmpere)), ElementsAre("matrix_ampere"));
  EXPECT_THAT(Kernels(PlanFor(ResidualBlock(2, 14), kHopper)), ElementsAre("matrix_hopper"));
}

TEST(Plans, ProductsTakeTheTensorCoresThatSuitTheirType) {
  const auto kernels = [](ElementType type, int64_t m, int64_t k, const Target& target) {
    return Kernels(PlanFor({.inputs = {{"a", Declared(type, {m, k})}},
                            .constants = {{"b", Filled(type, {k, 256}, 1)}},
                            .nodes = {"y = gemm(a, b)"}},
                           target));
  };
  EXPECT_THAT(kernels(kF32, 8192, 256, kHopper), ElementsAre("matrix_hopper"));
  EXPECT_THAT(kernels(kF32, 64, 64, kHopper), ElementsAre("matrix_portable"));
  EXPECT_THAT(kernels(kF16, 64, 64, kHopper), ElementsAre("matrix_hopper"));
  EXPECT_THAT(kernels(kF16, 64, 63, kHopper), ElementsAre("matrix_portable"));
  EXPECT_THAT(kernels(kF16, 64, 129, kHopper), ElementsAre("pack", "matrix_hopper"));
  EXPECT_THAT(kernels(kF32, 8192, 256, kAmpere), ElementsAre("matrix_portable"));
  EXPECT_THAT(kernels(QAsymm8(1, 3), 8192, 256, kHopper), ElementsAre("matrix_hopper"));
  EXPECT_THAT(kernels(QAsymm8(1, 3), 8192, 256, kAmpere), ElementsAre("matrix_ampere"));
  EXPECT_THAT(kernels(QS8(3), 8192, 256, kHopper), ElementsAre("matrix_portable"));
  // Few tiles and a long k fill the device only in parts, which a second launch adds up.
  EXPECT_THAT(kernels(kF16, 64, 8192, kHopper), ElementsAre("matrix_hopper", "reduce"));
}

TEST(Plans, TensorCoresAreNotWorthAHugeCopyOfASmallOperand) {
  constexpr ElementType kCodes = QAsymm8(1, 0);
  EXPECT_THAT(Kernels(PlanFor({.inputs = {{"x", Declared(kCodes, {8, 4096, 4096, 1})},
                                          {"w", Declared(kCodes, {16, 4, 4, 1})}},
                               .nodes = {"y = conv2d(x, w) stride: [4, 4]"}},
                              kHopper)),
              ElementsAre("matrix_portable"));
  EXPECT_THAT(Kernels(PlanFor({.inputs = {{"a", Declared(kF32, {4096, 4099})},
                                          {"b", Declared(kF32, {128, 4099, 8})}},
                               .nodes = {"y = gemm(a, b)"}},
                              kHopper)),
              ElementsAre("matrix_portable"));
}

TEST(Plans, PixelsOfFewChannelsShareAPiece) {
  const auto first = [](ElementType type, int64_t channels) {
    const Plan plan = PlanFor({.inputs = {{"x", Declared(type, {1, 64, 64, channels})}},
                               .constants = {{"w", Filled(type, {64, 7, 7, channels}, 1)}},
                               .nodes = {"y = conv2d(x, w) stride: [2, 2] pad: [3, 3, 3, 3]"}},
                              kHopper);
    return plan.launches[0].kernel + ": " + plan.launches[0].detail;
  };
  EXPECT_EQ(first(kF16, 4), "join_pixels: 2 at a time");
  EXPECT_EQ(first(QAsymm8(1, 0), 3), "join_pixels: 4 at a time");
  EXPECT_THAT(first(kF16, 5), testing::StartsWith("pack"));
}

TEST(Plans, AQuantizedResultStaysWholeForItsEpilogue) {
  constexpr ElementType kCodes = QAsymm8(1, 0);
  const Plan plan = PlanFor({.inputs = {{"a", Declared(kCodes, {64, 64})}},
                             .constants = {{"b", Filled(kCodes, {64, 64}, 1)}},
                             .nodes = {"p = gemm(a, b)", "y = relu(p)"}},
                            kHopper);
  const std::string& source = *plan.launches[0].source;
  EXPECT_EQ(source.find("const uchar8"), source.rfind("const uchar8"));
  EXPECT_THAT(source, HasSubstr("const uchar8"));
}

TEST(Plans, TheProbeGoesRoundHoppersRing) {
  const Probe probe = MakeMatrixProbe();
  const ValueTypes types = InferTypes(*probe.graph, {}).value();
  const Plan plan = MakePlan(*probe.graph, types, kHopper).value();
  std::vector<Launch> launches;
  for (const Resident& resident : plan.residents) {
    const auto* recipe = std::get_if<std::vector<Launch>>(&resident.content);
    if (recipe != nullptr && (*recipe)[0].kernel == "matrix_hopper") launches = *recipe;
  }
  ASSERT_EQ(launches.size(), 1);
  EXPECT_THAT(launches[0].detail, Not(HasSubstr("parts")));
  EXPECT_THAT(*launches[0].source, HasSubstr("#define STAGES 12\n"));
  EXPECT_GT(types[0].shape[1], 12 * 64);
}

TEST(Plans, HundredsOfShapesShareAFewPrograms) {
  for (const Target& target : {kCpu, kPortable, kAmpere, kHopper}) {
    std::set<std::string> sources;
    for (int64_t batch = 1; batch <= 32; ++batch) {
      for (const int64_t side : {7, 9, 14, 28, 33, 56}) {
        sources.insert(*PlanFor(ResidualBlock(batch, side), target).launches[0].source);
      }
    }
    EXPECT_LE(sources.size(), 4) << NameOf(target.loop);
  }
}

TEST(Plans, NeitherNamesNorNumbersReachTheSource) {
  const auto source = [](const std::string& name, const std::string& bounds) {
    return *PlanFor({.inputs = {{name, Declared(kF32, {100})}},
                     .nodes = {absl::StrCat("y = clamp(", name, ") ", bounds)}},
                    kPortable)
                .launches[0]
                .source;
  };
  EXPECT_EQ(source("x", "min: 0 max: 6"), source("callers_text", "max: -3.5"));
  EXPECT_THAT(source("callers_text", ""), Not(HasSubstr("callers_text")));
}

TEST(Plans, ConstantsArePackedAtLoadAndInputsAtEachRun) {
  const std::vector<std::string> nodes = {"y = gemm(a, b)"};
  const NamedTensors::value_type a = {"a", Declared(kF16, {50, 64})};
  const NamedTensors::value_type b = {"b", Filled(kF16, {64, 33}, 1)};
  EXPECT_THAT(Kernels(PlanFor({{a}, {b}, nodes}, kCpu)), ElementsAre("matrix_cpu"));
  EXPECT_THAT(Kernels(PlanFor({{a}, {b}, nodes}, kHopper)), ElementsAre("matrix_hopper"));
  EXPECT_THAT(Kernels(PlanFor({{a, b}, {}, nodes}, kCpu)), ElementsAre("pack", "matrix_cpu"));
  EXPECT_THAT(Kernels(PlanFor({{a, b}, {}, nodes}, kHopper)), ElementsAre("pack", "matrix_hopper"));
}

TEST(Plans, WhatStaysOnTheDeviceDoesNotGrowWithTheBatch) {
  for (const Target& target : {kCpu, kHopper}) {
    for (const std::string node : {"y = matmul(x, w)", "y = matmul(w, x)"}) {
      int64_t bytes = 0;
      for (const Resident& resident : PlanFor({.inputs = {{"x", Declared(kF16, {100, 4, 31, 31})}},
                                               .constants = {{"w", Filled(kF16, {4, 31, 31}, 1)}},
                                               .nodes = {node}},
                                              target)
                                          .residents) {
        bytes += resident.bytes;
      }
      EXPECT_LT(bytes, 32 << 10) << node;
    }
  }
}

TEST(Plans, OneRowTimesASmallMatrixIsOneLaunch) {
  for (const ElementType type : {kF32, kF16}) {
    for (const auto& [n, k] : {std::pair{783, 1021}, {623, 941}, {1000, 2048}, {4096, 4096}}) {
      const NamedTensors inputs = {{"a", Declared(type, {1, k})}, {"b", Declared(type, {k, n})}};
      EXPECT_THAT(Kernels(PlanFor({inputs, {}, {"y = gemm(a, b)"}}, kHopper)),
                  ElementsAre("reduce"))
          << n;
    }
  }
}

TEST(Plans, UnusedNodesCostNothing) {
  const Plan plan = PlanFor(
      {.inputs = {{"x", Declared(kF32, {8, 8})}}, .nodes = {"unused = gemm(x, x)", "y = relu(x)"}},
      kCpu);
  EXPECT_THAT(Kernels(plan), ElementsAre("elementwise"));
}

TEST(Plans, AValueWithSeveralReadersIsStoredWhereThatSparesThemBytes) {
  const auto joins_product = [](const std::string& value, const std::string& last) {
    const Plan plan =
        PlanFor({.inputs = {{"x", Declared(kF32, {64, 64})}, {"row", Declared(kF32, {64})}},
                 .nodes = {"p = gemm(x, x)", value, "s = softmax(v)", last}},
                kPortable);
    EXPECT_EQ(plan.launches.size(), 2);
    return plan.launches[0].nodes.size() == 2;
  };
  EXPECT_TRUE(joins_product("v = add(p, x)", "y = add(s, v)"));
  EXPECT_FALSE(joins_product("v = add(p, x)", "y = relu(s)"));
  EXPECT_FALSE(joins_product("v = add(p, row)", "y = add(s, v)"));
}

TEST(Plans, AResidualStreamTakesNoKernelOfItsOwn) {
  constexpr int kBlocks = 20;
  GraphSpec spec = {.inputs = {{"x0", Declared(kF32, {64, 64})}, {"w", Declared(kF32, {64, 64})}}};
  for (int i = 0; i < kBlocks; ++i) {
    spec.nodes.push_back(absl::StrCat("s", i, " = softmax(x", i, ")"));
    spec.nodes.push_back(absl::StrCat("p", i, " = gemm(s", i, ", w)"));
    spec.nodes.push_back(absl::StrCat("x", i + 1, " = add(x", i, ", p", i, ")"));
  }
  EXPECT_EQ(PlanFor(spec, kPortable).launches.size(), 2 * kBlocks);
}

TEST(Plans, AttentionStoresItsHeadsInTheOrderThatAProductReads) {
  const TensorType x = {kF16, {2, 4, 128, 64}};
  const Graph graph = {.values = {{"x", Input{x}},
                                  {"heads", Node{Attention{}, {0, 0, 0}}},
                                  {"moved", Node{Transpose{{0, 2, 1, 3}}, {1}}},
                                  {"joined", Node{Reshape{{256, 256}}, {2}}},
                                  {"y", Node{Gemm{.transpose_b = true}, {3, 3}}}},
                       .inputs = {0},
                       .outputs = {4}};
  const Plan plan = MakePlan(graph, InferTypes(graph, {x}).value(), kHopper).value();
  ASSERT_THAT(Kernels(plan), ElementsAre("attention_mma", "matrix_hopper"));
  EXPECT_THAT(plan.launches[0].nodes, ElementsAre(1, 2));
}

TEST(Plans, ADeepChainReusesItsArena) {
  GraphSpec spec = {.inputs = {{"n0", Declared(kF32, {256, 256})}}};
  for (int i = 0; i < 50; ++i)
    spec.nodes.push_back(absl::StrCat("n", i + 1, " = softmax(n", i, ")"));
  EXPECT_EQ(PlanFor(spec, kPortable).arena_bytes, 2 * 256 * 256 * 4);
}

TEST(Plans, InPlaceTakesOverAnOperandThatIsNoLongerNeeded) {
  GraphSpec spec = {.inputs = {{"a", Declared(kF32, {64})}, {"b", Declared(kF32, {64})}},
                    .nodes = {"y = add(a, b) in_place: RHS"}};
  Plan plan = PlanFor(spec, kCpu);
  EXPECT_EQ(plan.outputs[0].offset, plan.inputs[1].offset);
  EXPECT_EQ(plan.arena_bytes, 2 * 64 * 4);

  spec.outputs = {"y", "b"};
  plan = PlanFor(spec, kCpu);
  EXPECT_NE(plan.outputs[0].offset, plan.inputs[1].offset);
}

TEST(Plans, ArgumentsStayWithinTheDevicesLimit) {
  // Each operand broadcasts along other axes, so each needs sizes and strides of its own.
  GraphSpec spec = {.inputs = {{"n0", Declared(kF32, Shape(8, 3))}}};
  for (int i = 0; i < 100; ++i) {
    Shape shape(8, 1);
    for (int axis = 0; axis < 8; ++axis) shape[axis] += int64_t{2} * ((i + 70) >> axis & 1);
    spec.inputs.emplace_back(absl::StrCat("x", i), Declared(kF32, shape));
    spec.nodes.push_back(absl::StrCat("n", i + 1, " = add(n", i, ", x", i, ")"));
  }
  const Plan plan = PlanFor(spec, kPortable);
  EXPECT_LT(plan.launches.size(), 25);
  for (const Launch& launch : plan.launches) EXPECT_LE(8 + 4 * launch.arguments.size(), 1024);
}

TEST(Plans, ATemporaryPastTheLimitOnElementsIsRefused) {
  const absl::StatusOr<Plan> plan =
      TryPlan({.inputs = {{"a", Declared(kF16, {5, 1 << 28})}, {"b", Declared(kF16, {1 << 28, 5})}},
               .nodes = {"y = gemm(a, b)"}},
              kCpu);
  EXPECT_EQ(plan.status().code(), absl::StatusCode::kResourceExhausted);
}

}  // namespace
}  // namespace fuseline::test
