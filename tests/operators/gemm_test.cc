#include <array>
#include <cstdint>

#include "absl/strings/substitute.h"
#include "tests/support/operator_fixture.h"

namespace fuseline::test {
namespace {

struct Sizes {
  int64_t m, n, k;
};

class GemmFixture : public OperatorFixture {
 protected:
  v1::ExecuteRequest RandomProduct(ElementType type, Sizes sizes, bool transpose_a = false,
                                   bool transpose_b = false, std::optional<Range> range = {}) {
    const auto [m, n, k] = sizes;
    return Operation(
        absl::Substitute("gemm transpose_a: $0 transpose_b: $1", transpose_a, transpose_b),
        {random(type, transpose_a ? Shape{k, m} : Shape{m, k}, range),
         random(type, transpose_b ? Shape{n, k} : Shape{k, n}, range)});
  }
};

FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(Gemms, GemmFixture);

TEST_P(Gemms, FewRowsAreAsAccurateAsMany) {
  for (const ElementType type : {kF32, kF16}) {
    for (int64_t m = 1; m <= 9; ++m) {
      ExpectCorrectBothWays(RandomProduct(type, {m, 136, 264}));
      ExpectCorrectBothWays(RandomProduct(type, {m, 67, 131}, false, true));
      ExpectCorrect(RandomProduct(type, {70, m, 45}));
    }
  }
}

TEST_P(Gemms, SizesOnBothSidesOfATileEdgeAreAccurate) {
  for (const ElementType type : {kF32, kF16}) {
    for (const int64_t edge : {16, 32, 64, 128, 256}) {
      for (const int64_t size : {edge - 1, edge, edge + 1}) {
        ExpectCorrectBothWays(RandomProduct(type, {size, size, size}));
        ExpectCorrect(RandomProduct(type, {size, 72, 40}));
        ExpectCorrect(RandomProduct(type, {72, size, 40}));
      }
    }
  }
}

TEST_P(Gemms, ShortAndLongSumsAreAccurate) {
  for (const ElementType type : {kF32, kF16}) {
    for (const int64_t k : {1, 2, 3, 7, 8, 9, 511, 512, 513, 1023, 1024, 1025, 4095, 4096, 4097}) {
      ExpectCorrectBothWays(RandomProduct(type, {33, 40, k}));
      ExpectCorrect(RandomProduct(type, {1, 40, k}));
    }
  }
}

TEST_P(Gemms, ProductsOfSeveralWavesOfTilesAreAccurate) {
  constexpr int64_t kSamples = 20'000;
  // The first three have over 400 tiles of 128x256: three for each multiprocessor of an H100.
  ExpectCorrect(RandomProduct(kF16, {3072, 4352, 320}), kSamples);
  ExpectCorrect(WithConstantWeights(RandomProduct(kF16, {3001, 4360, 136}, false, true)), kSamples);
  ExpectCorrect(RandomProduct(kF16, {4099, 3077, 67}, true), kSamples);
  ExpectCorrect(RandomProduct(kF16, {520, 776, 4104}), kSamples);
  ExpectCorrect(RandomProduct(kF32, {1537, 2049, 257}), kSamples);
}

TEST_P(Gemms, EitherOperandMayBeTransposed) {
  for (const ElementType type : {kF32, kF16}) {
    for (const Sizes sizes : {Sizes{136, 72, 200}, {37, 51, 29}, {2, 51, 29}}) {
      ExpectCorrect(RandomProduct(type, sizes, true, false));
      ExpectCorrect(RandomProduct(type, sizes, false, true));
      ExpectCorrectBothWays(RandomProduct(type, sizes, true, true));
    }
  }
}

TEST_P(Gemms, BatchAxesBroadcastAndVectorsLoseTheirAxis) {
  const std::vector<std::array<Shape, 2>> shapes = {
      {{{3, 72, 64}, {3, 64, 40}}}, {{{3, 17, 9}, {9, 21}}},
      {{{17, 9}, {4, 9, 21}}},      {{{2, 1, 17, 16}, {3, 16, 24}}},
      {{{300, 2, 3}, {300, 3, 2}}}, {{{33}, {33}}},
      {{{33}, {2, 33, 5}}},         {{{2, 19, 33}, {33}}},
  };
  for (const auto& [a, b] : shapes) {
    ExpectCorrect(Operation("matmul", {random(kF32, a), random(kF32, b)}));
    ExpectCorrectBothWays(Operation("matmul", {random(kF16, a), random(kF16, b)}));
  }
  ExpectCorrect(Operation("matmul transpose_a: true transpose_b: true",
                          {random(kF16, {2, 3, 24, 40}), random(kF16, {2, 1, 16, 24})}));
}

TEST_P(Gemms, CBroadcastsToTheResult) {
  for (const Shape& c : std::vector<Shape>{{}, {40}, {35, 1}, {35, 40}, {2, 1, 1}, {2, 35, 40}}) {
    for (const ElementType type : {kF32, kF16}) {
      ExpectCorrect(
          Operation("gemm alpha: -0.5 beta: 1.75",
                    {random(type, {2, 35, 24}), random(type, {24, 40}), random(type, c)}));
    }
  }
  ExpectCorrect(Operation("gemm", {random(kF32, {9}), random(kF32, {9, 5}), random(kF32, {5})}));
  ExpectCorrect(Operation("gemm", {random(kF32, {5, 9}), random(kF32, {9}), random(kF32, {5})}));
}

TEST_P(Gemms, FixedPointRoundsEachProduct) {
  const ElementType type = QS8(3);
  ExpectValues(Operation("gemm alpha: 0.2 beta: 1.2",
                         {FromValues(type, {1, 2}, {100, -7}), FromValues(type, {2, 1}, {3, 9}),
                          Filled(type, {1, 1}, -5)}),
               {2});
  // Halves round upward, so these products are 1 and 0, and alpha's half rounds away from zero.
  ExpectValues(Operation("gemm", {FromValues(type, {2}, {2, -2}), Filled(type, {2}, 2)}), {1});
  ExpectValues(Operation("gemm alpha: -0.3125", {Filled(type, {1}, 8), Filled(type, {1}, 8)}),
               {-3});
}

TEST_P(Gemms, FixedPointSaturatesInTheOrderOfTheSum) {
  // In any other order these products would cancel, but the first five overflow the wide type.
  const std::vector<double> up_then_down = {1, 1, 1, 1, 1, -1, -1, -1, -1, -1};
  for (const ElementType type : {QS8(1), QS16(1)}) {
    const DTypeTraits& traits = Traits(type.dtype);
    for (const auto& [rows, columns] : {std::pair{1, 1}, {40, 70}}) {
      std::vector<double> a;
      for (int row = 0; row < rows; ++row) {
        for (const double sign : up_then_down) a.push_back(sign * traits.highest);
      }
      ExpectValues(Operation("gemm", {FromValues(type, {rows, 10}, a),
                                      Filled(type, {10, columns}, traits.highest)}),
                   std::vector(static_cast<size_t>(rows) * columns, traits.lowest));
    }
  }
}

TEST_P(Gemms, FixedPointIsExactInEveryArrangement) {
  for (const auto& [type, most] : {std::pair{QS8(5), 16.0}, {QS16(10), 1500.0}}) {
    const Range range = {-most, most};
    for (const Sizes sizes : {Sizes{1, 65, 33}, {64, 64, 64}, {65, 129, 31}}) {
      ExpectCorrectBothWays(RandomProduct(type, sizes, false, false, range));
      ExpectCorrect(RandomProduct(type, sizes, true, true, range));
    }
    ExpectCorrect(Operation("gemm alpha: -1.5 beta: 300",
                            {random(type, {2, 1, 9, 20}, range), random(type, {3, 20, 11}, range),
                             random(type, {11}, Range{-20, 20})}));
  }
}

TEST_P(Gemms, QuantizedProductsDifferOnlyAtTies) {
  constexpr ElementType kUnsigned = QAsymm8(0.02, 121);
  constexpr ElementType kSigned = QAsymm8Signed(0.03, -4);
  for (const auto& [a, b] :
       {std::pair{kUnsigned, kUnsigned}, {kSigned, kSigned}, {kUnsigned, kSigned}}) {
    for (const auto& [m, n, k] : {Sizes{1, 33, 70}, {64, 64, 64}, {65, 31, 129}}) {
      ExpectCorrectBothWays(
          Operation("gemm alpha: 0.75 beta: -2 output_scale: 0.9 output_zero_point: 70",
                    {random(a, {m, k}), random(b, {k, n}), random(kS32, {n}, Range{-9e3, 9e3})}));
    }
  }
  ExpectCorrect(Operation("matmul transpose_a: true transpose_b: true output_scale: 0.6",
                          {random(kSigned, {2, 40, 19}), random(kUnsigned, {23, 40})}));
  ExpectCorrect(Operation("matmul", {random(kUnsigned, {19, 9}, Range{100, 140}),
                                     random(kUnsigned, {9, 23}, Range{100, 140})}));
}

TEST_P(Gemms, QuantizedColumnsTakeTheirOwnScalesAndZeroPoints) {
  for (const int64_t m : {1, 37}) {
    std::vector operands = {
        random(QAsymm8(0.02, 121), {m, 50}), random(QAsymm8Signed(1, 5), {50, 21}),
        random(kS32, {m, 21}, Range{-9e3, 9e3}), random(kF32, {21}, Range{0.01, 0.04})};
    ExpectCorrect(Operation("gemm output_scale: 0.7", operands));
    operands.push_back(random(kS32, {21}, Range{-20, 20}));
    ExpectCorrectBothWays(Operation("gemm output_scale: 0.7", operands));
  }
}

TEST_P(Gemms, AQuantizedReluStopsAtTheZeroPoint) {
  constexpr ElementType kCodes = QAsymm8Signed(0.03, -4);
  ExpectCorrect(GraphRequest(
      {.inputs = {{"a", random(kCodes, {40, 48})}, {"b", random(kCodes, {48, 24})}},
       .nodes = {"p = gemm(a, b) output_scale: 0.3 output_zero_point: -70", "y = relu(p)"}}));
}

TEST_P(Gemms, QuantizedSumsStayExactBeyondTheDigitsOfF32) {
  // The sum climbs past 2^24 in odd steps, then comes back down to 7.
  const ElementType type = QAsymm8Signed(1, 0);
  std::vector<double> a(3000, 127);
  a.resize(6000, -127);
  a.push_back(7);
  ExpectValues(Operation("gemm", {FromValues(type, {1, 6001}, a),
                                  WithElement(Filled(type, {6001, 1}, 127), 6000, 1)}),
               {7});
}

}  // namespace
}  // namespace fuseline::test
