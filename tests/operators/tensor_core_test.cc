// Products that reach each tile and each kind of arithmetic on tensor cores. They are too large to
// be worth a CPU's time, and choose nothing there that smaller ones do not.

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "tests/support/operator_fixture.h"

namespace fuseline::test {
namespace {

constexpr int64_t kSamples = 10'000;
constexpr ElementType kUnsigned = QAsymm8(0.02, 121);
constexpr ElementType kSigned = QAsymm8Signed(0.03, 0);

struct Sizes {
  int64_t m, n, k;
};

struct Layer {
  Shape x;
  Shape weights;
  const char* attributes;
};

// One for each of Hopper's tiles, with partial tiles on both sides.
constexpr auto kSizes = std::to_array<Sizes>({{2040, 2040, 1400},
                                              {2040, 1528, 1400},
                                              {1530, 1401, 200},
                                              {33000, 56, 200},
                                              {4090, 2296, 712},
                                              {3001, 2552, 392},
                                              {800, 760, 1000},
                                              {1100, 760, 136},
                                              {70, 72, 6000}});

class TensorCoreFixture : public OperatorFixture {
 protected:
  void SetUp() override {
    device = client().ListDevices().value().devices(0);
    if (MainLoopNamed(device.main_loop()) < MainLoop::kAmpere) GTEST_SKIP() << "no tensor cores";
  }

  v1::ExecuteRequest RandomProduct(ElementType a, ElementType b, Sizes sizes,
                                   std::optional<Range> range = {}) {
    const auto [m, n, k] = sizes;
    const bool quantized = a.type_class() == TypeClass::kQuantized;
    return Operation(quantized ? absl::StrCat("gemm output_scale: ", 0.05 * std::sqrt(k)) : "gemm",
                     {random(a, {m, k}, range), random(b, {k, n}, range),
                      quantized ? random(kS32, {n}, Range{-9e3, 9e3}) : random(a, {n})});
  }

  v1::Device device;
};

FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(TensorCores, TensorCoreFixture);

TEST_P(TensorCores, EveryTileIsAccurateInF16) {
  std::set<std::string> tiles;
  for (const Sizes sizes : kSizes) {
    const v1::ExecuteRequest request = RandomProduct(kF16, kF16, sizes);
    ExpectCorrectBothWays(request, kSamples);
    const v1::ExplainResponse plan = client().Explain(request).value();
    for (const auto& kernel : plan.kernels()) {
      if (kernel.name() == "matrix_hopper") tiles.insert(kernel.detail());
    }
  }
  if (device.main_loop() == "hopper" && device.compute_units() == 132) {
    EXPECT_THAT(tiles, testing::SizeIs(kSizes.size()));
  }
}

TEST_P(TensorCores, EveryTileIsAccurateInF32) {
  for (const Sizes sizes : kSizes) ExpectCorrect(RandomProduct(kF32, kF32, sizes), kSamples);
}

TEST_P(TensorCores, EveryTileIsExactInEightBits) {
  for (const Sizes sizes : kSizes) {
    ExpectCorrect(WithConstantWeights(RandomProduct(kUnsigned, kUnsigned, sizes)), kSamples);
    ExpectCorrect(RandomProduct(kUnsigned, kSigned, sizes), kSamples);
  }
  ExpectCorrect(RandomProduct(kSigned, kUnsigned, {4090, 2296, 4000}), kSamples);
  ExpectCorrect(RandomProduct(kSigned, kSigned, {4090, 2296, 4000}), kSamples);
}

// The tensor cores truncate, which shows most in a long sum of one sign.
TEST_P(TensorCores, SplitSumsAreAccurateOnBothSidesOfEachThreshold) {
  for (const Sizes sizes : {Sizes{512, 255, 128},
                            {512, 256, 128},
                            {64, 64, 129},
                            {2048, 2048, 4},
                            {1400, 1400, 511},
                            {1400, 1400, 512},
                            {1400, 1400, 8192}}) {
    ExpectCorrect(RandomProduct(kF32, kF32, sizes), kSamples);
    ExpectCorrect(RandomProduct(kF32, kF32, sizes, Range{0, 1}), kSamples);
  }
}

TEST_P(TensorCores, SplittingKeepsInfinitiesNansAndTheLargestNumbers) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  // Some factors have no low part, and some a low part of the other sign.
  const std::vector<double> specials = {kInf, -kInf, kNaN, kLargest, -kLargest,
                                        0,    1,     -0.5, 0.99999,  1e-30};
  const auto count = std::ssize(specials);
  for (const int64_t k : {200, 600}) {
    v1::Tensor a = Filled(kF32, {count, k}, 0);
    v1::Tensor b = Filled(kF32, {count, k}, 0);
    for (int64_t i = 0; i < count; ++i) {
      a = WithElement(a, i * k + 77, specials[i]);
      b = WithElement(b, i * k + 77, specials[i]);
    }
    ExpectCorrect(Operation("matmul transpose_b: true", {a, b}));
  }
}

TEST_P(TensorCores, GatheredTilesAreAccurateInEveryType) {
  const std::vector<std::array<Shape, 2>> layers = {{{{20, 56, 55, 32}, {56, 3, 3, 32}}},
                                                    {{{32, 14, 14, 80}, {248, 3, 3, 80}}},
                                                    {{{9, 28, 29, 48}, {760, 3, 3, 48}}},
                                                    {{{1, 7, 7, 528}, {136, 3, 3, 528}}}};
  for (const auto& [x, weights] : layers) {
    for (const ElementType type : {kF32, kF16}) {
      ExpectCorrect(
          GraphRequest(
              {.inputs = {{"x", random(type, x)},
                          {"r", random(type, {x[0], x[1], x[2], weights[0]})}},
               .constants = {{"w", random(type, weights)}, {"b", random(type, {weights[0]})}},
               .nodes = {"c = conv2d(x, w, b) pad: [1, 1, 1, 1]", "s = add(c, r)", "y = relu(s)"}}),
          kSamples);
    }
    ExpectCorrect(
        WithConstantWeights(Operation("conv2d pad: [1, 2, 2, 1] output_scale: 1.5",
                                      {random(kUnsigned, x), random(kUnsigned, weights)})),
        kSamples);
  }
}

TEST_P(TensorCores, TapsThatShareASliceSeeTheirOwnPixelsAndPadding) {
  for (const auto& [x, weights, attributes] : std::vector<Layer>{
           {{20, 56, 55, 128}, {56, 3, 3, 128}, "pad: [1, 1, 1, 1]"},
           {{33, 14, 13, 128}, {248, 3, 3, 128}, "pad: [1, 1, 1, 1]"},
           {{1, 7, 7, 512}, {137, 3, 3, 512}, "pad: [1, 1, 1, 1]"},
           {{3, 9, 11, 128}, {24, 3, 3, 128}, ""},
           {{3, 9, 11, 128}, {24, 2, 3, 128}, "pad: [0, 3, 0, 2] stride: [2, 1] dilation: [2, 1]"},
           {{3, 9, 11, 128}, {24, 5, 2, 128}, "pad: [2, 2, 4, 0]"},
           {{3, 5, 1, 256}, {48, 3, 3, 128}, "pad: [1, 1, 3, 3] groups: 2"},
       }) {
    const std::string op = absl::StrCat("conv2d ", attributes);
    const v1::Tensor spoiled = WithElement(random(kF16, x), (x[2] - 1) * x[3], kNaN);
    ExpectCorrect(Operation(op, {spoiled, random(kF16, weights), random(kF16, {weights[0]})}),
                  kSamples);
    ExpectCorrect(
        Operation(op + " output_scale: 2", {random(kUnsigned, x), random(kUnsigned, weights)}),
        kSamples);
  }
}

TEST_P(TensorCores, TapsThatShareAPieceSeeOnlyTheirOwnPixels) {
  for (const auto& [x, weights, attributes] : std::vector<Layer>{
           {{2, 33, 37, 3}, {24, 7, 7, 3}, "stride: [2, 2] pad: [3, 3, 3, 3]"},
           {{2, 33, 37, 3}, {24, 4, 4, 3}, "stride: [4, 4]"},
           {{2, 19, 23, 1}, {16, 5, 9, 1}, "pad: [0, 1, 4, 7] dilation: [2, 1]"},
           {{2, 19, 23, 2}, {16, 9, 5, 2}, "stride: [1, 3] pad: [1, 0, 2, 0]"},
           {{2, 19, 23, 4}, {16, 9, 3, 4}, ""},
           {{2, 19, 23, 4}, {16, 9, 3, 4}, "dilation: [1, 2]"},
           {{2, 19, 23, 5}, {16, 9, 3, 5}, ""},
           {{2, 19, 2, 3}, {16, 9, 6, 3}, "pad: [0, 0, 3, 2]"},
       }) {
    const std::string op = absl::StrCat("conv2d ", attributes);
    for (const ElementType type : {kF16, kF32}) {
      const v1::Tensor spoiled = WithElement(random(type, x), 12 * x[3], kNaN);
      ExpectCorrectBothWays(Operation(op, {spoiled, random(type, weights)}));
    }
    ExpectCorrect(WithConstantWeights(
        Operation(op + " output_scale: 1", {random(kUnsigned, x), random(kUnsigned, weights)})));
  }
}

}  // namespace
}  // namespace fuseline::test
