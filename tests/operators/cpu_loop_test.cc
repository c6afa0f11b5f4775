// Both sides of each choice in matrix_cpu.cc. On a GPU these are only more shapes.

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/operator_fixture.h"

namespace fuseline::test {
namespace {

using CpuLoop = OperatorFixture;
INSTANTIATE_TEST_SUITE_P(, CpuLoop, testing::Values(ForcedLoop()), MainLoopName);

TEST_P(CpuLoop, EveryRegisterBlockIsAccurate) {
  for (const int64_t n : {4, 8, 16, 24, 32}) {
    for (const int64_t m : {48, 49}) {
      ExpectCorrect(Operation("gemm", {random(kF32, {m, 21}), random(kF32, {21, n})}));
    }
  }
}

TEST_P(CpuLoop, SlicesTakeWholeTaps) {
  const auto check = [&](int64_t side, int64_t channels) {
    ExpectCorrect(
        Operation("conv2d pad: [2, 1, 1, 2]",
                  {random(kF32, {2, 9, 21, channels}), random(kF32, {16, side, side, channels})}));
  };
  for (const int64_t channels : {113, 114, 341, 342, 1025}) check(3, channels);
  for (const int64_t side : {7, 8}) check(side, 5);
}

TEST_P(CpuLoop, FewPlanesAreReadWhereTheyLie) {
  const std::string conv = absl::StrCat("conv2d pad: [1, 1, 1, 1] layout: ", v1::NCHW);
  for (const int64_t channels : {3, 4}) {
    // The padding's zeros must reach as far as the last plane, which is past their usual size.
    ExpectCorrect(
        Operation(conv, {random(kF32, {2, channels, 50, 60}), random(kF32, {16, channels, 3, 3})}));
  }
}

TEST_P(CpuLoop, LargeImagesThatLieBadlyAreCopiedOnce) {
  for (const int64_t side : {9, 55}) {
    ExpectCorrect(Operation(absl::StrCat("conv2d pad: [1, 1, 1, 1] groups: 2 layout: ", v1::NCHW),
                            {random(kF32, {1, 16, side, side}), random(kF32, {32, 8, 3, 3})}));
    for (const ElementType type : {kF16, QAsymm8(0.002, 121)}) {
      ExpectCorrect(Operation("conv2d pad: [1, 1, 1, 1]",
                              {random(type, {1, side, side, 3}), random(type, {16, 3, 3, 3})}));
    }
  }
}

}  // namespace
}  // namespace fuseline::test
