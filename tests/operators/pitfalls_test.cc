// Inputs on which comparable systems have given wrong numbers.

#include <cstdint>
#include <limits>

#include "graph/failure.h"
#include "tests/support/operator_fixture.h"

namespace fuseline::test {
namespace {

FUSELINE_SUITE_ON_EVERY_MAIN_LOOP(Pitfalls, OperatorFixture);

TEST_P(Pitfalls, GemmIgnoresCWhenBetaIsZero) {
  for (const ElementType type : {kF32, kF16}) {
    for (const int64_t rows : {1, 72}) {
      ExpectValues(Operation("gemm beta: 0", {Filled(type, {rows, 8}, 1), Filled(type, {8, 40}, 2),
                                              Filled(type, {rows, 40}, kNaN)}),
                   std::vector<double>(rows * 40, 16));
    }
  }
}

TEST_P(Pitfalls, ExtremesKeepANanWhereverItIs) {
  for (const char* op : {"reduce op: MAX", "reduce op: MIN", "pool2d op: MAX"}) {
    ExpectValues(Operation(op, {FromValues(kF32, {1, 1, 4, 1}, {kNaN, kNaN, kNaN, 42})}), {kNaN});
    for (const int64_t place : {0, 1, 15, 16, 255, 256, 40'000, 70'000}) {
      ExpectValues(Operation(op, {WithElement(random(kF32, {1, 1, 70'001, 1}), place, kNaN)}),
                   {kNaN});
    }
  }
  v1::Tensor diagonal = random(kF16, {70, 70});
  for (int64_t i = 0; i < 70; ++i) diagonal = WithElement(diagonal, i * 71, kNaN);
  for (const char* op : {"reduce op: MAX axes: 0", "reduce op: MAX axes: 1"}) {
    ExpectValues(Operation(op, {diagonal}), std::vector(70, kNaN));
  }
}

TEST_P(Pitfalls, ExtremesOfInfinitiesAreInfinite) {
  ExpectValues(Operation("reduce op: MAX", {Filled(kF32, {2}, -kInf)}), {-kInf});
  ExpectValues(Operation("reduce op: MIN", {Filled(kF16, {2}, kInf)}), {kInf});
  ExpectValues(
      Operation("pool2d size: [2, 2] pad: [1, 0, 1, 0]", {Filled(kF32, {1, 1, 1, 1}, -kInf)}),
      {-kInf});
}

TEST_P(Pitfalls, AVarianceOfCentredValuesSurvivesALargeMean) {
  ExpectValues(
      GraphRequest({.inputs = {{"x", FromValues(kF32, {2, 4},
                                                {4e4, 40001, 40002, 40003, 4e4, 4e4, 4e4, 4e4})}},
                    .nodes = {"mean = reduce(x) op: MEAN axes: 1 keep_dims: true",
                              "centred = sub(x, mean)", "square = mul(centred, centred)",
                              "variance = reduce(square) op: MEAN axes: 1"}}),
      {1.25, 0});
}

TEST_P(Pitfalls, AProductOverNothingIsZeroAndItsEpilogueRuns) {
  for (const ElementType type : {kF32, kF16}) {
    ExpectValues(Operation("matmul", {Declared(type, {4, 0}), Declared(type, {0, 4})}),
                 std::vector<double>(16, 0));
    ExpectValues(
        GraphRequest({.inputs = {{"a", Declared(type, {40, 0})}},
                      .constants = {{"b", Declared(type, {0, 8})}, {"c", Filled(type, {8}, 3)}},
                      .nodes = {"p = gemm(a, b, c) beta: 2", "y = mul(p, p)"}}),
        std::vector<double>(320, 36));
    ExpectValues(Operation("conv2d", {Declared(type, {1, 2, 1, 0}), Declared(type, {1, 1, 1, 0}),
                                      Filled(type, {1}, 5)}),
                 {5, 5});
  }
  ExpectValues(
      Operation("conv2d pad: [1, 1, 0, 0]", {Declared(kF32, {1, 0, 1, 1}),
                                             Filled(kF32, {1, 1, 1, 1}, 1), Filled(kF32, {1}, 5)}),
      {5, 5});
  ExpectValues(
      Operation("matmul", {Declared(QAsymm8(1, 9), {1, 0}), Declared(QAsymm8(1, 4), {0, 1})}), {9});
}

TEST_P(Pitfalls, EmptyTensorsGiveEmptyResults) {
  const v1::Tensor empty = Declared(kF32, {0, 3, 3, 2});
  for (const char* op : {"relu", "cast to: U8", "reduce axes: 1", "softmax", "softmax axis: 0",
                         "pool2d", "resize size: [2, 2]", "transpose", "reshape shape: [0, 18]"}) {
    ExpectValues(Operation(op, {empty}), {});
  }
  ExpectValues(Operation("add", {empty, random(kF32, {2})}), {});
  ExpectValues(Operation("matmul", {empty, random(kF32, {2, 5})}), {});
  ExpectValues(Operation("matmul", {random(kF32, {5, 2}), Declared(kF32, {2, 0})}), {});
  ExpectValues(Operation("conv2d", {empty, random(kF32, {4, 1, 1, 2})}), {});
  ExpectValues(Operation("locally_connected", {empty, random(kF32, {1, 4, 3, 3, 2})}), {});
}

TEST_P(Pitfalls, HalvesAreSummedInF32) {
  for (const char* op : {"reduce op: MEAN", "pool2d op: AVERAGE"}) {
    ExpectValues(Operation(op, {Filled(kF16, {1, 112, 112, 1}, 6)}), {6});
  }
  ExpectValues(
      Operation("gemm alpha: 0.125", {Filled(kF16, {64, 4096}, 6), Filled(kF16, {4096, 64}, 3)}),
      std::vector<double>(4096, 9216));
}

TEST_P(Pitfalls, HugeResultsOfTinyInputsAreRefused) {
  for (const char* last : {"y = relu(huge)", "y = reduce(huge)", "y = softmax(huge)"}) {
    const absl::Status status =
        client()
            .Execute(GraphRequest(
                {.inputs = {{"a", random(kF32, {65536, 1})}, {"b", random(kF32, {1, 32769})}},
                 .nodes = {"huge = add(a, b)", last}}))
            .status();
    EXPECT_EQ(GetFailure(status).value_or(Failure{}).reason, "too_large") << last << ": " << status;
  }
}

TEST_P(Pitfalls, ASoftmaxPastThirtyTwoBitIndicesIsRefused) {
  const absl::Status status =
      client().Validate(Operation("softmax", {Declared(kF16, {(int64_t{1} << 31) + 1})})).status();
  EXPECT_EQ(GetFailure(status).value_or(Failure{}).reason, "too_large") << status;
}

TEST_P(Pitfalls, NanAndInfinitySpreadNoFurtherThanTheMathsSays) {
  struct Row {
    const char* op;
    std::vector<Shape> operands;
  };
  const std::vector<Row> rows = {
      {"matmul", {{65, 33}, {33, 17}}},
      {"matmul", {{130, 72}, {72, 136}}},
      {"matmul", {{65, 133}, {133, 17}}},
      {"matmul", {{2, 2, 35}, {2, 35, 9}}},
      {"conv2d pad: [1, 1, 1, 1]", {{2, 6, 7, 3}, {5, 3, 3, 3}}},
      {"conv2d pad: [1, 1, 1, 1]", {{2, 9, 8, 24}, {16, 3, 3, 24}}},
      {"conv2d pad: [1, 1, 1, 1] groups: 8", {{2, 6, 7, 8}, {8, 3, 3, 1}}},
      {"conv2d groups: 2", {{2, 6, 7, 6}, {10, 3, 3, 3}}},
      {"locally_connected pad: [1, 1, 1, 1]", {{2, 3, 4, 4}, {16, 5, 3, 3, 3}}},
      {"pool2d op: AVERAGE size: [3, 3] pad: [1, 1, 1, 1]", {{2, 6, 7, 3}}},
      {"reduce axes: 1", {{9, 33}}},
  };
  for (const auto& [op, shapes] : rows) {
    for (const ElementType type : {kF32, kF16}) {
      // An operand's first and last elements are where a clamped or redirected load lands.
      const auto spoiled = [&](const Shape& shape) {
        const int64_t count = Product(shape);
        return WithElement(WithElement(WithElement(random(type, shape), 0, kNaN), count / 2, -kInf),
                           count - 1, kInf);
      };
      std::vector operands = {spoiled(shapes[0])};
      if (shapes.size() > 1) {
        // Whether padding times an infinite weight is NaN has no agreed answer.
        const bool padded = std::string_view(op).find("pad") != std::string_view::npos;
        operands.push_back(padded ? random(type, shapes[1]) : spoiled(shapes[1]));
      }
      ExpectCorrect(Operation(op, operands));
    }
  }
}

TEST_P(Pitfalls, F32ProductsKeepInfinityAndTheLargestFiniteNumber) {
  for (const double value : {kInf, double{std::numeric_limits<float>::max()}}) {
    v1::Tensor a = Filled(kF32, {64, 64}, 0);
    for (int64_t row = 0; row < 64; ++row) a = WithElement(a, row * 65, value);
    ExpectValues(Operation("matmul", {a, Filled(kF32, {64, 64}, 1)}), std::vector(4096, value));
  }
}

}  // namespace
}  // namespace fuseline::test
