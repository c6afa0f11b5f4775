#include <array>
#include <cstdint>

#include "absl/strings/substitute.h"
#include "tests/support/operator_fixture.h"

namespace fuseline::test {
namespace {

FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(Arithmetic, OperatorFixture);
FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(Casts, OperatorFixture);

constexpr ElementType kUnsigned = QAsymm8(0.031, 120);
constexpr ElementType kSigned = QAsymm8Signed(0.043, -7);

TEST_P(Arithmetic, BinaryOperatorsTakeEveryTypeAndIntegersWrap) {
  for (const char* op : {"add", "sub", "mul"}) {
    for (const ElementType type : {kF32, kF16, kS32, kS16, kS8, kU8, kUnsigned, kSigned}) {
      ExpectCorrect(Operation(op, {random(type, {5, 67}), random(type, {5, 67})}));
    }
  }
}

TEST_P(Arithmetic, QuantizedResultsTakeTheFirstOperandsParameters) {
  ExpectCorrect(Operation("add", {random(kUnsigned, {300}), random(QAsymm8(0.007, 3), {300})}));
  ExpectCorrect(Operation("mul", {random(kSigned, {1}), random(QAsymm8Signed(0.01, 9), {300})}));
}

TEST_P(Arithmetic, AnyLengthWorks) {
  for (const ElementType type : {kF32, kF16, kU8}) {
    for (const int64_t power : {2, 4, 8, 16, 64, 256, 1024, 65536}) {
      for (const int64_t length : {power - 1, power, power + 1}) {
        ExpectCorrect(Operation("add", {random(type, {length}), random(type, {length})}));
      }
    }
  }
}

TEST_P(Arithmetic, EitherOperandBroadcastsOnAnyAxis) {
  const std::vector<std::array<Shape, 2>> shapes = {
      {{{}, {}}},
      {{{}, {3, 17}}},
      {{{4, 32}, {32}}},
      {{{33, 1}, {1, 31}}},
      {{{3, 23, 16}, {3, 1, 16}}},
      {{{1, 8, 3}, {9, 8, 3}}},
      {{{2, 5, 7, 8}, {5, 1, 1}}},
      {{{2, 1, 3, 1, 2, 1, 3, 1}, {1, 3, 1, 2, 1, 3, 1, 2}}},
  };
  for (const auto& [lhs, rhs] : shapes) {
    for (const ElementType type : {kF16, kS32}) {
      ExpectCorrect(Operation("sub", {random(type, lhs), random(type, rhs)}));
    }
  }
}

TEST_P(Arithmetic, ActivationsAreAccurateInEveryType) {
  for (const char* op : {"relu", "clamp min: -2 max: 3", "sigmoid", "tanh"}) {
    for (const ElementType type : {kF32, kF16}) {
      ExpectCorrect(Operation(op, {random(type, {999}, Range{-12, 12})}));
      ExpectCorrect(Operation(op, {random(type, {999}, Range{-1e-3, 1e-3})}));
      ExpectCorrect(Operation(op, {FromValues(type, {7}, {kNaN, kInf, -kInf, 0, 6e4, -6e4, -95})}));
    }
    for (const ElementType type : {kUnsigned, kSigned}) {
      ExpectCorrect(Operation(op, {random(type, {999})}));
    }
  }
}

TEST_P(Arithmetic, ClampLeavesAMissingBoundOpenAndIntegersExact) {
  const v1::Tensor floats = FromValues(kF32, {3}, {-kInf, 0, kInf});
  ExpectValues(Operation("clamp min: 0.5", {floats}), {0.5, 0.5, kInf});
  ExpectValues(Operation("clamp max: -1", {floats}), {-kInf, -1, -1});
  ExpectValues(Operation("clamp", {floats}), {-kInf, 0, kInf});
  const v1::Tensor wide = FromValues(kS32, {3}, {INT32_MIN, 16777219, INT32_MAX});
  ExpectValues(Operation("clamp min: 16777217", {wide}), {16777217, 16777219, INT32_MAX});
  ExpectValues(Operation("relu", {wide}), {0, 16777219, INT32_MAX});
  ExpectValues(Operation("clamp min: -5 max: 300", {FromValues(kU8, {2}, {0, 255})}), {0, 255});
  ExpectCorrect(Operation("clamp min: -100 max: 9000", {random(kS16, {99})}));
  ExpectCorrect(Operation("relu", {random(kS8, {99})}));
}

TEST_P(Arithmetic, InPlaceGivesTheSameResult) {
  for (const ElementType type : {kF32, kU8}) {
    ExpectCorrect(Operation("sub in_place: LHS", {random(type, {70, 129}), random(type, {129})}));
    ExpectCorrect(Operation("sub in_place: RHS", {random(type, {70, 1}), random(type, {70, 129})}));
  }
}

TEST_P(Arithmetic, InPlaceLeavesAConstantAsItIs) {
  const v1::Tensor constant = random(kF32, {1, 500});
  for (int call = 0; call < 40; ++call) {
    ExpectCorrect(GraphRequest({.inputs = {{"x", random(kF32, {1, 500})}},
                                .constants = {{"c", constant}},
                                .nodes = {"y = add(x, c) in_place: RHS"}}));
  }
}

TEST_P(Arithmetic, InPlaceLeavesAValueThatIsStillNeeded) {
  const std::vector<GraphSpec> specs = {
      {.nodes = {"y = add(a, b) in_place: LHS"}, .outputs = {"y", "a"}},
      {.nodes = {"y = add(a, b) in_place: LHS", "z = sub(a, b) in_place: LHS"},
       .outputs = {"y", "z"}},
      {.nodes = {"s = add(a, b) in_place: LHS", "y = matmul(s, a)"}},
      {.nodes = {"t = transpose(a)", "y = add(a, t) in_place: LHS"}},
      {.nodes = {"t = transpose(a)", "y = add(t, b) in_place: LHS"}},
      {.nodes = {"r = reshape(a) shape: -1", "y = add(a, b) in_place: LHS"}, .outputs = {"y", "r"}},
      {.nodes = {"p = matmul(a, b)", "y = add(a, p) in_place: LHS"}},
  };
  for (GraphSpec spec : specs) {
    spec.inputs = {{"a", random(kF32, {150, 150})}, {"b", random(kF32, {150, 150})}};
    ExpectCorrect(GraphRequest(spec));
  }
}

TEST_P(Casts, ConvertBetweenEveryPairOfTypes) {
  constexpr std::array kTypes = {kF32, kF16,   kS32,    kS16,      kS8,
                                 kU8,  QS8(3), QS16(9), kUnsigned, kSigned};
  for (const ElementType from : kTypes) {
    GraphSpec spec;
    for (const ElementType to : kTypes) {
      spec.outputs.push_back(absl::Substitute("y$0", spec.nodes.size()));
      spec.nodes.push_back(absl::Substitute("$0 = cast(x) $1", spec.outputs.back(), CastTo(to)));
    }
    const bool floats = from.type_class() == TypeClass::kFloat;
    const DTypeTraits& traits = Traits(from.dtype);
    for (const Range range : {floats ? Range{-6e4, 6e4} : Range{traits.lowest, traits.highest},
                              floats ? Range{-9, 9} : Range{0, 127}}) {
      spec.inputs = {{"x", random(from, {1001}, range)}};
      ExpectCorrect(GraphRequest(spec));
    }
  }
}

TEST_P(Casts, RoundSaturateAndWrapAsDocumented) {
  struct Row {
    ElementType from;
    std::vector<double> values;
    ElementType to;
    std::vector<double> expected;
  };
  const std::vector<Row> rows = {
      {kF32, {-1.9, 1.9, 3e9, -kInf, kNaN}, kS32, {-1, 1, INT32_MAX, INT32_MIN, 0}},
      {kF16, {-3, 254.5, 256, kInf, kNaN}, kU8, {0, 254, 255, 255, 0}},
      {kF32, {0.25, 0.75, -0.25, -0.75, 99, kNaN}, QS8(1), {0, 2, 0, -2, 127, 0}},
      {kF32, {0.25, 0.75, -9, kInf, kNaN}, QAsymm8(0.5, 3), {3, 5, 0, 255, 3}},
      {kF32, {45.5, 52.5, -45.5, -59.5}, QAsymm8Signed(7, 1), {7, 9, -5, -7}},
      {kF32, {1, -kInf, 3e-37}, QAsymm8Signed(1e-37, 0), {127, -128, 3}},
      {kF32, {kInf, -kInf, 3e37}, QAsymm8Signed(1e37, 0), {127, -128, 3}},
      {kF32, {2049, 2051, 65519, 65520, 1e-7}, kF16, {2048, 2052, 65504, kInf, 0x1p-23}},
      {kS32, {257, -1, 128, 16777217}, kS8, {1, -1, -128, 1}},
      {QS16(2), {-7, 7, 32767}, kS8, {-1, 1, 127}},
  };
  for (const auto& [from, values, to, expected] : rows) {
    ExpectValues(Operation("cast " + CastTo(to), {FromValues(from, {std::ssize(values)}, values)}),
                 expected);
  }
}

TEST_P(Casts, RoundEvenInsideAFusedKernel) {
  ExpectValues(GraphRequest({.inputs = {{"x", FromValues(kF32, {3}, {2049, 0.1, 7e4})}},
                             .nodes = {"half = cast(x) to: F16", "y = cast(half) to: F32"}}),
               {2048, 0.0999755859375, kInf});
  ExpectValues(GraphRequest({.inputs = {{"x", FromValues(kU8, {2}, {200, 3})}},
                             .nodes = {"twice = add(x, x)", "y = cast(twice) to: F32"}}),
               {144, 6});
}

}  // namespace
}  // namespace fuseline::test
