// The reference's intervals must be narrow, or every test that uses them says little.

#include "tests/support/verify.h"

#include <cmath>

#include "gtest/gtest.h"
#include "tests/support/reference.h"
#include "tests/support/requests.h"
#include "tests/support/tensors.h"

namespace fuseline::test {
namespace {

bool Accepts(const v1::ExecuteRequest& request, const v1::Tensor& output) {
  v1::ExecuteResponse response;
  *response.add_outputs() = output;
  return Verify(request, response).ok();
}

TEST(Verify, AcceptsOnlyTheCorrectlyRoundedSumOfTwoFloats) {
  const auto request = Operation("add", {Filled(kF32, {1}, 0.1), Filled(kF32, {1}, 0.7)});
  const float sum = 0.1F + 0.7F;
  EXPECT_TRUE(Accepts(request, Filled(kF32, {1}, sum)));
  for (const double wrong : {double{std::nextafter(sum, 1.0F)}, kNaN, kInf}) {
    EXPECT_FALSE(Accepts(request, Filled(kF32, {1}, wrong))) << wrong;
  }
  EXPECT_FALSE(Accepts(request, Filled(kF32, {}, sum)));
}

TEST(Verify, RequiresNanAndInfinityWhereTheyBelong) {
  const auto request = Operation("relu", {FromValues(kF16, {2}, {kNaN, kInf})});
  EXPECT_TRUE(Accepts(request, FromValues(kF16, {2}, {kNaN, kInf})));
  EXPECT_FALSE(Accepts(request, FromValues(kF16, {2}, {0, kInf})));
  EXPECT_FALSE(Accepts(request, FromValues(kF16, {2}, {kNaN, 65504})));
}

TEST(Verify, AllowsASecondCodeOnlyAtATie) {
  const auto request = Operation("cast to: QASYMM8 scale: 1", {FromValues(kF32, {2}, {2.5, 2.49})});
  EXPECT_TRUE(Accepts(request, FromValues(QAsymm8(1, 0), {2}, {2, 2})));
  EXPECT_TRUE(Accepts(request, FromValues(QAsymm8(1, 0), {2}, {3, 2})));
  EXPECT_FALSE(Accepts(request, FromValues(QAsymm8(1, 0), {2}, {2, 3})));
}

TEST(Verify, RefusesAnF32ProductWhoseFactorsLostTheirLowBits) {
  RandomTensors random;
  const v1::Tensor a = random(kF32, {8, 1000});
  const v1::Tensor b = random(kF32, {1000, 8});
  const auto product_with = [&](const v1::Tensor& left) {
    const std::vector<Array> outputs = Reference(Operation("matmul", {left, b}));
    std::vector<double> values;
    for (const Interval x : outputs[0].elements) values.push_back(x.middle());
    return FromValues(kF32, {8, 8}, values);
  };
  const v1::Tensor coarse =
      FromValues(kF32, {8, 1000}, ValuesOf(FromValues(kF16, {8, 1000}, ValuesOf(a))));
  EXPECT_TRUE(Accepts(Operation("matmul", {a, b}), product_with(a)));
  EXPECT_FALSE(Accepts(Operation("matmul", {a, b}), product_with(coarse)));
}

}  // namespace
}  // namespace fuseline::test
