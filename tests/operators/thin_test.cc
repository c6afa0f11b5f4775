// Products of so few rows that memory bounds them.

#include <cstdint>

#include "tests/support/operator_fixture.h"

namespace fuseline::test {
namespace {

FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(ThinProducts, OperatorFixture);

constexpr const char* kAlongK = "matmul transpose_b: true";

TEST_P(ThinProducts, TakeUpToFourRowsOfAnyLength) {
  for (const int64_t m : {1, 2, 3, 4}) {
    for (const int64_t k : {1023, 1025}) {
      ExpectCorrect(Operation(kAlongK, {random(kF16, {2, m, k}), random(kF16, {2, 7, k})}));
    }
  }
  const ElementType quantized = QAsymm8(0.02, 121);
  ExpectCorrect(Operation("matmul transpose_b: true output_scale: 0.3",
                          {random(quantized, {2, 67}), random(quantized, {12, 67})}));
}

TEST_P(ThinProducts, TakeTooFewColumnsOrTooLongRowsAsPlainFolds) {
  ExpectCorrect(Operation(kAlongK, {random(kF32, {2, 40}), random(kF32, {3, 40})}));
  ExpectCorrect(Operation(kAlongK, {random(kF32, {2, 40'000}), random(kF32, {4, 40'000})}));
}

TEST_P(ThinProducts, RowsMayBeShorterThanTheirZeroPoints) {
  const ElementType codes = QAsymm8(0.02, 121);
  ExpectCorrect(
      Operation("gemm transpose_b: true output_scale: 0.1",
                {random(codes, {2, 3}), random(codes, {8, 3}), random(kS32, {8}, Range{-9, 9}),
                 random(kF32, {8}, Range{0.01, 0.04}), random(kS32, {8}, Range{100, 140})}));
}

// The last vector of a row starts early, and covers the infinity twice.
TEST_P(ThinProducts, AnInfinityStaysInItsRowOrColumn) {
  ExpectCorrect(Operation(kAlongK, {WithElement(random(kF16, {2, 3, 21}), 15, kInf),
                                    WithElement(random(kF16, {2, 7, 21}), (7 * 21) + 14, -kInf)}));
}

}  // namespace
}  // namespace fuseline::test
